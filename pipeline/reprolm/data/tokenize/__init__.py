"""Making the tokenizer, and encoding the clean corpus as Megatron .bin/.idx shards."""
