# Each stage lists all that it reads, code included; tests/pipeline/test_declarations.py holds it to
# that. `meta.untracked` names the params that a stage may read although they never change its model
# or data. `exec` makes a stage dvc's own child under any shell, so that it stops when dvc does.
stages:
  resolve:
    cmd: exec sh pipeline/python.sh stages/resolve.py
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/specs: {cache: false, persist: true}

  download:
    foreach: ${corpus}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py corpus ${item}
      deps:
        - data/specs/corpus/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/corpus/${item}
        - metrics/provenance/download@${item}.json
      metrics:
        - metrics/download@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_protected:
    foreach: ${filter.protected}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py protected ${item}
      deps:
        - data/specs/protected/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/protected/${item}
        - metrics/provenance/download_protected@${item}.json
      metrics:
        - metrics/download_protected@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_benchmarks:
    cmd: exec sh pipeline/python.sh stages/download_benchmarks.py
    deps:
      - data/specs/benchmarks.json
      - data/specs/benchmarks
      - stages/download_benchmarks.py
      - pipeline/reprolm/data/sources
    outs:
      - data/raw/benchmarks
      - metrics/provenance/download_benchmarks.json
    metrics:
      - metrics/download_benchmarks.json: {cache: false}
    meta:
      untracked: [executor]

  download_tokens:
    foreach: ${pretokenized}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py tokens ${item}
      deps:
        - data/specs/tokens/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/tokens/${item}
        - metrics/provenance/download_tokens@${item}.json
      metrics:
        - metrics/download_tokens@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_good:
    foreach: ${filter.quality.good}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py good ${item}
      deps:
        - data/specs/good/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/good/${item}
        - metrics/provenance/download_good@${item}.json
      metrics:
        - metrics/download_good@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_bad:
    foreach: ${filter.quality.bad}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py bad ${item}
      deps:
        - data/specs/bad/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/bad/${item}
        - metrics/provenance/download_bad@${item}.json
      metrics:
        - metrics/download_bad@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_sft:
    foreach: ${sft.sources}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py sft ${item}
      deps:
        - data/specs/sft/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/sft/${item}
        - metrics/provenance/download_sft@${item}.json
      metrics:
        - metrics/download_sft@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_align:
    foreach: ${align.sources}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py align ${item}
      deps:
        - data/specs/align/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/align/${item}
        - metrics/provenance/download_align@${item}.json
      metrics:
        - metrics/download_align@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  download_rl:
    foreach: ${rl.sources}
    do:
      cmd: exec sh pipeline/python.sh stages/download.py rl ${item}
      deps:
        - data/specs/rl/${item}.json
        - stages/download.py
        - pipeline/reprolm/data/sources
      outs:
        - data/raw/rl/${item}
        - metrics/provenance/download_rl@${item}.json
      metrics:
        - metrics/download_rl@${item}.json: {cache: false}
      meta:
        untracked: [executor]

  starts:
    cmd: exec sh pipeline/python.sh stages/starts.py
    deps:
      - data/specs/starts.json
      - stages/starts.py
      - pipeline/reprolm/hub
    outs:
      - data/starts
    metrics:
      - metrics/starts.json: {cache: false}

  filter:
    cmd: exec sh pipeline/python.sh stages/filter.py
    deps:
      - data/specs/corpus.json
      - data/specs/rules.json
      - data/raw/corpus
      - data/raw/good
      - data/raw/bad
      - data/raw/protected
      - data/raw/benchmarks
      - stages/filter.py
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/sources/field_break.py
    params: [trial, filter]
    outs:
      - data/clean
      - data/dropped
      - metrics/provenance/filter.json
    metrics:
      - metrics/filter.json: {cache: false}
    meta:
      untracked: [executor]

  tokenizer:
    cmd: exec sh pipeline/python.sh stages/tokenizer.py
    deps:
      - data/specs/tokenizer.json
      - data/clean
      - stages/tokenizer.py
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/tokenize
      - pipeline/reprolm/hub
    params: [tokenizer.vocab_size, tokenizer.sample_bytes, sft.system]
    outs:
      - models/tokenizer
      - metrics/provenance/tokenizer.json
    metrics:
      - metrics/tokenizer.json: {cache: false}

  tokenize:
    cmd: exec sh pipeline/python.sh stages/tokenize.py
    deps:
      - data/clean
      - data/raw/tokens
      - data/raw/corpus
      - data/raw/protected
      - data/raw/benchmarks
      - models/tokenizer/tokenizer.json
      - models/tokenizer/tokenizer_config.json
      - stages/tokenize.py
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/sources/field_break.py
      - pipeline/reprolm/data/tokenize
    params:
      [filter.protected, filter.quote_words, filter.mask, filter.licenses, filter.remove,
       filter.similarity]
    outs:
      - data/tokens
      - metrics/provenance/tokenize.json
    metrics:
      - metrics/tokenize.json: {cache: false}
    meta:
      untracked: [executor]

  chat:
    cmd: exec sh pipeline/python.sh stages/chat.py
    deps:
      - data/specs/sft.json
      - data/raw/sft
      - data/raw/protected
      - data/raw/benchmarks
      - models/tokenizer
      - stages/chat.py
      - pipeline/reprolm/data/chat
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/sources/field_break.py
      - pipeline/reprolm/data/tokenize
    params:
      [filter.protected, filter.quote_words, filter.mask, filter.licenses, model.length,
       sft.val_share, sft.max_lost_share]
    outs:
      - data/chat/sft
      - metrics/provenance/chat.json
    metrics:
      - metrics/chat.json: {cache: false}
    meta:
      untracked: [executor]

  pairs:
    cmd: exec sh pipeline/python.sh stages/pairs.py
    deps:
      - data/specs/align.json
      - data/raw/align
      - data/chat/sft
      - data/raw/protected
      - data/raw/benchmarks
      - models/tokenizer
      - stages/pairs.py
      - pipeline/reprolm/data/chat
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/sources/field_break.py
      - pipeline/reprolm/data/tokenize
    params:
      [filter.protected, filter.quote_words, filter.mask, filter.licenses, model.length,
       align.val_share, align.max_lost_share]
    outs:
      - data/chat/align
      - metrics/provenance/pairs.json
    metrics:
      - metrics/pairs.json: {cache: false}
    meta:
      untracked: [executor]

  prompts:
    cmd: exec sh pipeline/python.sh stages/prompts.py
    deps:
      - data/specs/rl.json
      - data/raw/rl
      - data/chat/sft
      - data/raw/protected
      - data/raw/benchmarks
      - models/tokenizer
      - stages/prompts.py
      - pipeline/reprolm/data/chat
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/sources/field_break.py
      - pipeline/reprolm/data/tokenize
    params:
      [filter.protected, filter.quote_words, filter.mask, filter.licenses, model.length,
       rl.val_share, rl.max_lost_share]
    outs:
      - data/chat/rl
      - metrics/provenance/prompts.json
    metrics:
      - metrics/prompts.json: {cache: false}
    meta:
      untracked: [executor]

  pretrain:
    cmd: exec sh pipeline/python.sh stages/pretrain.py
    deps:
      - data/specs/model.json
      - data/specs/branch.json
      - data/specs/teacher_pretrain.json
      - data/tokens
      - models/tokenizer/tokenizer.json
      - models/tokenizer/tokenizer_config.json
      - stages/pretrain.py
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/hub
      - pipeline/reprolm/model
      - pipeline/reprolm/train/loop
      - pipeline/reprolm/train/phases/distillation.py
      - pipeline/reprolm/train/phases/pretrain.py
      - pipeline/reprolm/train/phases/pretrain_settings.py
    params:
      [lr, seed, trial, model.length, model.family, model.width, model.layers, model.heads,
       model.kv_heads, model.ffn, model.activation, model.vocab_size, model.tied, model.norm_eps,
       model.rope_base, model.rope_scaling, model.experts, model.active_experts,
       model.expert_layers, model.balance_weight, pretrain.steps, pretrain.tokens, pretrain.epochs,
       pretrain.drop_last, pretrain.batch, pretrain.micro_batch, pretrain.optimizer,
       pretrain.adamw_lr_ratio, pretrain.betas, pretrain.weight_decay, pretrain.clip,
       pretrain.schedule, pretrain.warmup, pretrain.decay_share, pretrain.final_lr_ratio,
       pretrain.precision, pretrain.compile, pretrain.recompute, pretrain.val_tokens,
       pretrain.document_masks, pretrain.mix, pretrain.z_loss, pretrain.zero_init,
       pretrain.base_width, pretrain.skip_steps, pretrain.teacher_weight, parallel.engine,
       parallel.ranks, parallel.zero, parallel.tp, parallel.pp, hardware.device, hardware.precision,
       hardware.deterministic]
    outs:
      - models/pretrain
      - metrics/plots/pretrain.csv: {cache: false}
      - metrics/plots/pretrain_val.csv: {cache: false}
      - metrics/provenance/pretrain.json
    metrics:
      - metrics/pretrain.json: {cache: false}
    meta:
      untracked:
        [pretrain.val_every, pretrain.log_every, pretrain.checkpoint_every,
         pretrain.checkpoint_minutes, pretrain.keep_last, pretrain.keep_every, pretrain.prediction,
         parallel.timeout_minutes, hardware.environment, hardware.gfx, hardware.peak_tflops,
         hardware.memory_gib]

  sft:
    cmd: exec sh pipeline/python.sh stages/sft.py
    deps:
      - data/specs/branch_sft.json
      - data/specs/teacher_sft.json
      - data/chat/sft
      - models/pretrain
      - models/tokenizer
      - stages/sft.py
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/hub
      - pipeline/reprolm/model
      - pipeline/reprolm/train/loop
      - pipeline/reprolm/train/phases/distillation.py
      - pipeline/reprolm/train/phases/finetune.py
      - pipeline/reprolm/train/phases/finetune_settings.py
    params:
      [seed, trial, sft.steps, sft.tokens, sft.epochs, sft.drop_last, sft.batch, sft.micro_batch,
       sft.optimizer, sft.adamw_lr_ratio, sft.betas, sft.weight_decay, sft.clip, sft.schedule,
       sft.warmup, sft.decay_share, sft.final_lr_ratio, sft.precision, sft.compile, sft.recompute,
       sft.val_tokens, sft.val_every, sft.keep_best, sft.mix, sft.skip_steps, sft.lr, sft.lora_rank,
       sft.lora_alpha, sft.lora_targets, sft.lora_embeddings, sft.teacher_weight, parallel.engine,
       parallel.ranks, parallel.zero, parallel.tp, parallel.pp, hardware.device, hardware.precision,
       hardware.deterministic]
    outs:
      - models/sft
      - metrics/plots/sft.csv: {cache: false}
      - metrics/plots/sft_val.csv: {cache: false}
      - metrics/provenance/sft.json
    metrics:
      - metrics/sft.json: {cache: false}
    meta:
      untracked:
        [sft.log_every, sft.checkpoint_every, sft.checkpoint_minutes, sft.keep_last, sft.keep_every,
         parallel.timeout_minutes, hardware.environment, hardware.gfx, hardware.peak_tflops,
         hardware.memory_gib]

  align:
    cmd: exec sh pipeline/python.sh stages/align.py
    deps:
      - data/specs/branch_align.json
      - data/chat/align
      - models/pretrain
      - models/sft
      - models/tokenizer
      - stages/align.py
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/model
      - pipeline/reprolm/train/loop
      - pipeline/reprolm/train/phases/finetune.py
      - pipeline/reprolm/train/phases/finetune_settings.py
      - pipeline/reprolm/train/phases/preference.py
      - pipeline/reprolm/train/phases/preference_settings.py
    params:
      [seed, trial, align.steps, align.tokens, align.epochs, align.drop_last, align.batch,
       align.micro_batch, align.optimizer, align.adamw_lr_ratio, align.betas, align.weight_decay,
       align.clip, align.schedule, align.warmup, align.decay_share, align.final_lr_ratio,
       align.precision, align.compile, align.recompute, align.val_tokens, align.val_every,
       align.keep_best, align.mix, align.skip_steps, align.lr, align.lora_rank, align.lora_alpha,
       align.lora_targets, align.lora_embeddings, align.beta, parallel.engine, parallel.ranks,
       parallel.zero, parallel.tp, parallel.pp, hardware.device, hardware.precision,
       hardware.deterministic]
    outs:
      - models/align
      - metrics/plots/align.csv: {cache: false}
      - metrics/plots/align_val.csv: {cache: false}
      - metrics/provenance/align.json
    metrics:
      - metrics/align.json: {cache: false}
    meta:
      untracked:
        [align.log_every, align.checkpoint_every, align.checkpoint_minutes, align.keep_last,
         align.keep_every, parallel.timeout_minutes, hardware.environment, hardware.gfx,
         hardware.peak_tflops, hardware.memory_gib]

  rl:
    cmd: exec sh pipeline/python.sh stages/rl.py
    deps:
      - data/specs/branch_rl.json
      - data/specs/reward.json
      - data/chat/rl
      - models/pretrain
      - models/sft
      - models/align
      - models/tokenizer
      - stages/rl.py
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/model
      - pipeline/reprolm/sandbox
      - pipeline/reprolm/train/loop
      - pipeline/reprolm/train/phases/finetune.py
      - pipeline/reprolm/train/phases/finetune_settings.py
      - pipeline/reprolm/train/phases/grpo.py
      - pipeline/reprolm/train/phases/policy.py
      - pipeline/reprolm/train/phases/rewards.py
      - pipeline/reprolm/train/phases/rl_settings.py
      - pipeline/reprolm/train/phases/rollouts.py
    params:
      [seed, trial, rl.steps, rl.tokens, rl.epochs, rl.drop_last, rl.batch, rl.micro_batch,
       rl.optimizer, rl.adamw_lr_ratio, rl.betas, rl.weight_decay, rl.clip, rl.schedule, rl.warmup,
       rl.decay_share, rl.final_lr_ratio, rl.precision, rl.compile, rl.recompute, rl.val_tokens,
       rl.val_every, rl.keep_best, rl.mix, rl.skip_steps, rl.lr, rl.lora_rank, rl.lora_alpha,
       rl.lora_targets, rl.lora_embeddings, rl.reward, rl.reward_seconds, rl.samples,
       rl.temperature, rl.max_tokens, rl.sample_batch, parallel.engine, parallel.ranks,
       parallel.zero, parallel.tp, parallel.pp, hardware.device, hardware.precision,
       hardware.deterministic]
    outs:
      - models/rl
      - metrics/plots/rl.csv: {cache: false}
      - metrics/plots/rl_val.csv: {cache: false}
      - metrics/provenance/rl.json
    metrics:
      - metrics/rl.json: {cache: false}
    meta:
      untracked:
        [rl.log_every, rl.checkpoint_every, rl.checkpoint_minutes, rl.keep_last, rl.keep_every,
         rl.patience, parallel.timeout_minutes, hardware.environment, hardware.gfx,
         hardware.peak_tflops, hardware.memory_gib]

  eval:
    cmd: exec sh pipeline/python.sh stages/eval.py
    deps:
      - data/specs/eval
      - data/specs/model.json
      - data/specs/branch.json
      - data/clean
      - data/tokens
      - data/chat/sft
      - data/chat/align
      - data/chat/rl
      - models/tokenizer/tokenizer.json
      - models/tokenizer/tokenizer_config.json
      - models/pretrain
      - models/sft
      - models/align
      - models/rl
      - stages/eval.py
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/data/sources
      - pipeline/reprolm/evaluate
      - pipeline/reprolm/hub
      - pipeline/reprolm/model
      - pipeline/reprolm/sandbox
    params: [trial, model.length, pretrain.document_masks, eval, hardware.device]
    outs:
      - metrics/samples.json: {cache: false}
      - metrics/tasks.json: {cache: false}
      - metrics/provenance/eval.json
    metrics:
      - metrics/eval.json: {cache: false}
    meta:
      untracked: [executor, hardware.environment]

  export:
    cmd: exec sh pipeline/python.sh stages/export.py
    deps:
      - data/specs
      - data/raw/corpus
      - data/raw/protected
      - data/raw/benchmarks
      - data/raw/good
      - data/raw/bad
      - data/raw/tokens
      - data/raw/sft
      - data/raw/align
      - data/raw/rl
      - data/clean
      - data/dropped
      - data/tokens
      - data/chat/sft
      - data/chat/align
      - data/chat/rl
      - models/tokenizer
      - models/pretrain
      - models/sft
      - models/align
      - models/rl
      - metrics/provenance
      - stages/export.py
      - pipeline/reprolm/data/chat
      - pipeline/reprolm/data/rows
      - pipeline/reprolm/export
      - pipeline/reprolm/hub
      - pipeline/reprolm/model
      - pipeline/reprolm/provenance/record
    params: [export]
    outs:
      - models/export
    metrics:
      - metrics/export.json: {cache: false}

  report:
    cmd: exec sh pipeline/python.sh stages/report.py
    deps:
      - data/dropped
      - models/export/provenance.json
      - metrics/plots
      - metrics/samples.json
      - stages/report.py
      - pipeline/reprolm/data/filter
      - pipeline/reprolm/provenance/record
      - pipeline/reprolm/provenance/report
    outs:
      - metrics/report.html
    metrics:
      - metrics/report.json: {cache: false}

plots:
  - pretrain loss:
      x: step
      y:
        metrics/plots/pretrain.csv: loss
        metrics/plots/pretrain_val.csv: val_loss
      y_label: loss
  - sft loss:
      x: step
      y:
        metrics/plots/sft.csv: loss
        metrics/plots/sft_val.csv: val_loss
      y_label: loss
  - align loss:
      x: step
      y:
        metrics/plots/align.csv: loss
        metrics/plots/align_val.csv: val_loss
      y_label: loss
  - rl reward:
      x: step
      y:
        metrics/plots/rl.csv: reward
        metrics/plots/rl_val.csv: val_reward
      y_label: reward
