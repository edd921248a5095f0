# The keys of the provenance that may be published. Any key that is not listed stays at home.
# "*" stands for any key. A key with nothing under it may hold one value or a list, but no keys.
format:
phase:
warnings:
stale:
model:
  {model_type, architectures, hidden_size, num_hidden_layers, num_attention_heads,
   num_key_value_heads, vocab_size, max_position_embeddings}
start:
  "*": {name, commit, sha256, own}
earlier: {phase, first, last, length, sources: {name, tokens, license}}
target:
sources:
  name:
  role:
  place:
  source: {huggingface, modelscope, package, lm_eval, config, split, files, max_docs, max_tokens,
           extractor}
  revision:
  license:
  concern:
  epochs:
  stage:

settings: &settings
  recipe:
  lr:
  seed:
  trial:
  corpus:
  pretokenized:
  filter:
    {min_chars, max_repetition, max_symbols, licenses, mask, similarity, protected, benchmarks,
     quote_words, val_share, languages, limits: {"*"}, quality: {good, bad, keep}}
  tokenizer: {vocab_size, sample_bytes}
  model:
    {length, family, width, layers, heads, kv_heads, ffn, activation, vocab_size, tied, norm_eps,
     rope_base, rope_scaling, experts, active_experts, expert_layers, balance_weight}
  pretrain: &phase
    {steps, tokens, epochs, drop_last, batch, micro_batch, optimizer, adamw_lr_ratio, betas,
     weight_decay, clip, schedule, warmup, decay_share, final_lr_ratio, precision, compile,
     recompute, val_tokens, document_masks, mix: {"*"}, zero_init, base_width, skip_steps, lr,
     z_loss, keep_best, val_every, lora_rank, lora_alpha, lora_targets, lora_embeddings, beta,
     val_share, max_lost_share, sources, teacher_weight, samples, temperature, max_tokens}
  sft: *phase
  align: *phase
  rl: *phase
  eval:
    {val_tokens, precision, tasks, shots, limit, code_samples, code_temperature, code_tokens,
     target_precision, draft_tokens}
  export:
    {formats, precision, languages, gguf_types, gguf_modelfile, megatron_tp, megatron_pp, megatron_impl}
  parallel: {engine, ranks, zero, tp, pp}
  hardware: {device, precision, deterministic}

stages:
  "*":
    run:
    attempts:
      started:
      seconds:
      status:
      commit:
      code:
      code_changed:
      hardware: {platform, processor, cores, memory_gb}
      versions: {"*"}
      training: {device, deterministic, engine, ranks, zero, tp, pp, micro_batch, compile, recompute}
    tokens_per_second: {"*"}
    settings: *settings
    inputs: {data/raw/benchmarks, data/clean, data/tokens, data/chat/sft, data/chat/align,
             data/chat/rl}
    figures:
      <<: &counts
        {read, kept, dropped, skipped, bad, cut, masked, train, val, bytes, tokens,
         supervised_tokens, train_tokens, val_tokens, reasons: {"*"}, bad_by_reason: {"*"},
         skipped_by_reason: {"*"}, rules: {"*"}, lengths: {"*"}, languages: {"*"}}
      quality: {good, bad, auc, threshold}
      sources: {"*": *counts}
      protected: {documents, entries, unprotected}
      masks: {keys, emails}
      pretokenized: {"*": {protected, removed, masked}}
      parameters:
      steps:
      epochs: {"*"}
      loss:
      val_loss:
      val_bpb:
      val_bpb_predicted:
      predicted_low:
      predicted_high:
      val_loss_before:
      val_reward:
      val_reward_before:
      teacher_weight:
      val_margin:
      val_accuracy:
      best_step:
      # The template's system prompt, which every format carries.
      system:
      # The export's formats.
      hf: &format {parameters}
      gguf: *format
      megatron: *format
      adapter: {rank}
      onnx: {val_loss, val_loss_before}
scores:
  "*":
    val_loss:
    val_bpb:
    chat_loss:
    weights_sha256:
    speculative_acceptance:
    speculative_speedup:
    tasks: {"*": {"*"}}
    clean_tasks: {"*": {"*"}}
    caveats: {"*": {scored, overlapping, cut, left_out, stand_in}}
    earlier_training:
kept:
  "*": {made, accepted, by, commit, code_changed}
artifacts: {"*": {"*"}}
