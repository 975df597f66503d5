"""`python -m hepprof`."""

from hepprof.cli import main

if __name__ == "__main__":
    main()
