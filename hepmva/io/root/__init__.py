"""ROOT files: TTree, RNTuple and histograms, through uproot."""
