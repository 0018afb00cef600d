"""sPlot (Pivk and Le Diberder, arXiv:physics/0402083): the mass fit, its sWeights and their validity checks."""
