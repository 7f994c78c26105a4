"""The one trainer, and its one task of data sources, transforms and loss terms."""
