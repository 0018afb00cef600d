"""The templates of a binned fit: channels, bin edges and systematic variations."""
