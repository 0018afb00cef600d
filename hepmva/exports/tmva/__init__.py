"""A weight file for TMVA::Reader, for each fold."""
