"""Model families, the forward pass, weights, LoRA, and the choice of precision."""
