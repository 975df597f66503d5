"""Columns of events, from ROOT trees and tables."""
