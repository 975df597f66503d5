"""The posterior of one parameter, with the others integrated out."""
