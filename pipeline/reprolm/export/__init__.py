"""Writing a model as Hugging Face, GGUF or Megatron files, each checked by reloading it."""
