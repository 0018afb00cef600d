"""The performance of a score: ROC curves, working points, significance and variable importance."""
