"""`uniformity: penalty`: training with a loss that penalises a nonuniform efficiency."""
