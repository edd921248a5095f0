# @package _global_
# The default of every key that a recipe resets. To write this file again:
#   python -m reprolm.config.compose > pipeline/conf/base.yaml
version: 1
recipe: base
lr: 0.0003
seed: 0
trial: false
corpus: []
pretokenized: []
budgets: null

filter:
  min_chars: 0
  max_repetition: 0.95
  max_symbols: 0.9
  limits: null
  languages: []
  similarity: 0.8
  benchmarks: []
  quote_words: 30
  val_share: 0.01
  quality:
    good: []
    bad: []
    keep: 0.5

tokenizer:
  vocab_size: 6144
  sample_bytes: 100000000
  init_from: null
  revision: null

model:
  length: 256
  family: llama
  width: 256
  layers: 4
  heads: 4
  kv_heads: 4
  ffn: 704
  activation: silu
  vocab_size: null
  tied: true
  norm_eps: 1.0e-05
  rope_base: 10000.0
  rope_scaling: null
  experts: 0
  active_experts: 0
  expert_layers: []
  balance_weight: 0.01
  init_from: null
  revision: null

pretrain:
  steps: null
  tokens: null
  epochs: 1.0
  drop_last: false
  batch: 16
  micro_batch: 16
  optimizer: adamw
  adamw_lr_ratio: 1.0
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip: 1.0
  schedule: cosine
  warmup: 0.05
  decay_share: 0.2
  final_lr_ratio: 0.1
  precision: auto
  compile: default
  recompute: false
  mix: null
  skip_steps: 0
  val_tokens: 1000000
  val_every: 1000
  log_every: 10
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 2
  keep_every: null
  document_masks: false
  teacher_weight: 0.5
  z_loss: 0.0
  zero_init: false
  base_width: null
  prediction: null
  branch_from: null
  teacher: null

sft:
  steps: null
  tokens: null
  epochs: 1.0
  drop_last: false
  batch: 16
  micro_batch: 4
  optimizer: adamw
  adamw_lr_ratio: 1.0
  betas: [0.9, 0.95]
  weight_decay: 0.0
  clip: 1.0
  schedule: cosine
  warmup: 0.05
  decay_share: 0.2
  final_lr_ratio: 0.1
  precision: auto
  compile: default
  recompute: false
  mix: null
  skip_steps: 0
  val_tokens: 1000000
  val_every: 0.2
  log_every: 10
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 2
  keep_every: null
  keep_best: true
  lr: 0.0001
  lora_rank: null
  lora_alpha: null
  lora_targets: null
  lora_embeddings: true
  teacher_weight: 0.5
  system: null
  val_share: 0.05
  max_lost_share: 0.05
  branch_from: null
  teacher: null
  sources: []

align:
  steps: null
  tokens: null
  epochs: 1.0
  drop_last: false
  batch: 16
  micro_batch: 2
  optimizer: adamw
  adamw_lr_ratio: 1.0
  betas: [0.9, 0.95]
  weight_decay: 0.0
  clip: 1.0
  schedule: cosine
  warmup: 0.05
  decay_share: 0.2
  final_lr_ratio: 0.1
  precision: auto
  compile: default
  recompute: false
  mix: null
  skip_steps: 0
  val_tokens: 1000000
  val_every: 0.2
  log_every: 10
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 2
  keep_every: null
  keep_best: true
  lr: 1.0e-06
  lora_rank: null
  lora_alpha: null
  lora_targets: null
  lora_embeddings: true
  beta: 0.1
  val_share: 0.05
  max_lost_share: 0.05
  branch_from: null
  sources: []

rl:
  steps: null
  tokens: null
  epochs: 1.0
  drop_last: false
  batch: 16
  micro_batch: 4
  optimizer: adamw
  adamw_lr_ratio: 1.0
  betas: [0.9, 0.95]
  weight_decay: 0.0
  clip: 1.0
  schedule: constant
  warmup: 0.05
  decay_share: 0.2
  final_lr_ratio: 0.1
  precision: auto
  compile: none
  recompute: false
  mix: null
  skip_steps: 0
  val_tokens: 250000
  val_every: 0.2
  log_every: 1
  checkpoint_every: 1000
  checkpoint_minutes: 30.0
  keep_last: 2
  keep_every: null
  keep_best: false
  lr: 1.0e-06
  lora_rank: null
  lora_alpha: null
  lora_targets: null
  lora_embeddings: true
  reward: exact
  reward_seconds: 10.0
  samples: 8
  temperature: 1.0
  max_tokens: 256
  sample_batch: 128
  patience: 20
  val_share: 0.05
  max_lost_share: 0.05
  branch_from: null
  sources: []

eval:
  val_tokens: 1000000
  prompts: [The]
  chat_prompts: [Hello!]
  sample_tokens: 80
  precision: auto
  tasks: []
  task_data: {}
  task_folder: null
  shots: null
  limit: null
  batch_tokens: 4096
  baselines: []
  run_code: false
  code_samples: 1
  code_temperature: 0.0
  code_tokens: 512
  target: null
  target_device: null
  target_precision: auto
  draft_tokens: null

export:
  formats: [hf]
  precision: auto
  languages: []
  gguf_types: [f16, q8_0]
  gguf_modelfile: true
  megatron_tp: 1
  megatron_pp: 1
  megatron_impl: local

executor:
  workers: null
  ray: null

parallel:
  engine: torch
  ranks: 1
  zero: 0
  tp: 1
  pp: 1
  timeout_minutes: 30.0
