version: 1                    # The format of this file.
recipe: default               # The recipe that these values came from. Only a label: change it with `reprolm use`.
lr: 0.005                     # The peak learning rate of pretraining.
seed: 0                       # Seeds training only, never the splits, MinHash or the tokenizer.
trial: false                  # Shrink the run to a few documents and steps.
sources: {}                   # Your own data, by name: {books: {path: books/*.jsonl}}. Recipes leave it alone.
corpus: [sotu]                # The sources to pretrain on, from `sources` or the catalogue.
pretokenized: []              # Sources that are Megatron .bin/.idx already, made with the same tokenizer.
budgets: null                 # A recipe's max_tokens for each source. One that is set in `sources` wins.

filter:
  min_chars: 0                  # Shorter documents are dropped; 0 keeps all.
  max_repetition: 0.95          # Largest share of a document's 5-word runs that may be repeats; 1 keeps all.
  max_symbols: 0.9              # Largest share of punctuation and symbols among a document's characters; 1 keeps all.
  limits: null                  # Other limits for the rules of web and code, such as {min_words: 20}; null turns one off.
  languages: []                 # ISO 639-1 codes to keep; empty keeps all. Code and short texts always stay.
  licenses: []                  # Licences to keep, such as [MIT, Apache-2.0, unknown]; empty keeps all.
  mask: [emails, keys]          # What to replace with a placeholder: any of emails, keys.
  similarity: 0.8               # Jaccard similarity at which a document is a near duplicate; null drops only exact ones.
  protected: []                 # Sources whose text must stay out of training.
  benchmarks: []                # The recipe's benchmarks. They are protected too, as are the tasks in eval.tasks.
  quote_words: 30               # A quotation of this many protected words drops its document; 13 is the strictest.
  remove: []                    # Documents to drop with all their duplicates: ids or checksums from `reprolm trace`.
  val_share: 0.04               # Share of the documents held out for validation.
  quality:
    good: []                      # Sources of text to want more of. With bad, they train a classifier.
    bad: []                       # Sources of text to want less of, such as the crawl itself.
    keep: 0.5                     # Share of the documents that it keeps, of those that pass the rules.

tokenizer:
  vocab_size: 6144              # Size of a tokenizer that is trained here, special tokens included.
  sample_bytes: 100000000       # It is trained on at most this much text, drawn across all sources.
  init_from: null               # A published tokenizer; null takes that of model.init_from, or else trains one.
  revision: null                # A branch, tag or commit of tokenizer.init_from.

model:
  length: 256                   # Tokens in a training sequence.
  family: llama                 # The transformers class. init_from brings its own and its shape, and refuses changes.
  width: 256                    # The hidden size.
  layers: 4                     # Transformer layers.
  heads: 4                      # Query heads.
  kv_heads: 4                   # Key and value heads; fewer than heads groups the queries.
  ffn: 704                      # The inner size of an MLP, or of each expert.
  activation: silu              # What gates an MLP. GGUF and Megatron take only silu.
  vocab_size: null              # Rows of the embedding; null follows the tokenizer.
  tied: false                   # Whether the output head shares the embedding.
  norm_eps: 1.0e-05             # RMSNorm's epsilon.
  rope_base: 10000.0            # The base of RoPE's frequencies.
  rope_scaling: null            # yarn stretches RoPE from the context of init_from or branch_from to this length.
  experts: 0                    # qwen3_moe: experts in each of expert_layers.
  active_experts: 0             # qwen3_moe: experts that each token goes to.
  expert_layers: []             # qwen3_moe: the layers that have experts, counted from 0.
  balance_weight: 0.01          # qwen3_moe: weight of the load-balance loss.
  init_from: null               # A Hugging Face id or folder to start from; null trains from scratch.
  revision: null                # A branch, tag or commit of init_from.

pretrain:
  steps: 200                    # The length. Set exactly one of steps, tokens and epochs.
  tokens: null                  # Rounded up to a whole step.
  epochs: null                  # Passes over the data. The last batch may be a short one.
  drop_last: false              # With epochs: leave out a short last batch, or fill it with repeats if it is the only one.
  batch: 16                     # Sequences in a step, over all ranks.
  micro_batch: 16               # The most sequences that a device takes at once, or auto. It never changes the gradient.
  optimizer: muon               # With muon, the layers' matrices use Muon and the rest AdamW.
  adamw_lr_ratio: 2.0           # With muon: the learning rate of the AdamW parameters, as a multiple of the peak rate.
  betas: [0.8, 0.95]            # The decay rates of AdamW's two moments.
  weight_decay: 0.1             # For matrices and embeddings; norms and biases have none.
  clip: 1.0                     # The largest gradient norm; null never clips.
  schedule: wsd                 # What follows the warm-up. wsd holds the peak, then falls in a line.
  warmup: 0.05                  # Steps of warm-up; below 1, a share of the run.
  decay_share: 0.6              # With wsd: the share of the run over which the rate falls.
  final_lr_ratio: 0.0           # Where cosine and wsd end, as a multiple of the peak rate.
  precision: auto               # auto is bf16 where the processor has it. Master weights are always fp32.
  compile: default              # The torch.compile mode.
  recompute: false              # Recompute each layer in the backward pass, to save memory.
  mix: null                     # A weight for each source, as its share of the sequences; null weighs them by their size.
  skip_steps: 0                 # With branch_from: leave out this many batches, to pass a loss spike.
  val_tokens: 32768             # Validation reads at most about this many tokens of each source.
  val_every: 100                # Steps between validations; below 1, a share of the run.
  log_every: 10                 # Steps between points of the curves. This and the next four keys rerun nothing.
  checkpoint_every: 50          # Steps between checkpoints.
  checkpoint_minutes: 30.0      # A checkpoint is also due after this long; null goes by steps alone.
  keep_last: 2                  # How many of the newest checkpoints stay.
  keep_every: null              # A checkpoint is made and kept for good at each multiple of this step.
  document_masks: false         # Keep the documents of a packed sequence from seeing each other.
  teacher_weight: 0.5           # With a teacher: the divergence's share of the loss. The rest is the text's cross-entropy.
  z_loss: 0.0                   # Weight of the squared log of softmax's denominator, which keeps logits small. Try 1e-4.
  zero_init: true               # From scratch: start the layers' output projections at zero.
  base_width: 256               # With muon: the width that lr was tuned at. Muon's rate falls with the root of the width.
  prediction: null              # What `reprolm study ladder` expects of this run, to show beside its result.
  branch_from: null             # A checkpoint to go on from, with its optimizer state and data position; or last.
  teacher: null                 # A model to distil from, with the same vocabulary: a folder, or a Hub id or ID@REVISION.

sft:
  steps: 30                     # The length. Set exactly one of steps, tokens and epochs.
  tokens: null                  # Rounded up to a whole step.
  epochs: null                  # Passes over the data. The last batch may be a short one.
  drop_last: false              # With epochs: leave out a short last batch, or fill it with repeats if it is the only one.
  batch: 4                      # Sequences in a step, over all ranks.
  micro_batch: 4                # The most sequences that a device takes at once, or auto. It never changes the gradient.
  optimizer: adamw              # With muon, the layers' matrices use Muon and the rest AdamW.
  adamw_lr_ratio: 1.0           # With muon: the learning rate of the AdamW parameters, as a multiple of the peak rate.
  betas: [0.9, 0.95]            # The decay rates of AdamW's two moments.
  weight_decay: 0.0             # For matrices and embeddings; norms and biases have none.
  clip: 1.0                     # The largest gradient norm; null never clips.
  schedule: cosine              # What follows the warm-up. wsd holds the peak, then falls in a line.
  warmup: 0.05                  # Steps of warm-up; below 1, a share of the run.
  decay_share: 0.2              # With wsd: the share of the run over which the rate falls.
  final_lr_ratio: 0.1           # Where cosine and wsd end, as a multiple of the peak rate.
  precision: auto               # auto is bf16 where the processor has it. Master weights are always fp32.
  compile: none                 # The torch.compile mode.
  recompute: false              # Recompute each layer in the backward pass, to save memory.
  mix: null                     # A weight for each source, as its share of the sequences; null weighs them by their size.
  skip_steps: 0                 # With branch_from: leave out this many batches, to pass a loss spike.
  val_tokens: 1000000           # Validation reads at most about this many tokens of each source.
  val_every: 0.2                # Steps between validations; below 1, a share of the run.
  log_every: 5                  # Steps between points of the curves. This and the next four keys rerun nothing.
  checkpoint_every: 1000        # Steps between checkpoints.
  checkpoint_minutes: 30.0      # A checkpoint is also due after this long; null goes by steps alone.
  keep_last: 2                  # How many of the newest checkpoints stay.
  keep_every: null              # A checkpoint is made and kept for good at each multiple of this step.
  keep_best: true               # Pass on the validated step with the lowest loss; false passes on the last.
  lr: 0.0002                    # The peak learning rate of this phase.
  lora_rank: null               # Train LoRA adapters of this rank, merged in the output; null trains every weight.
  lora_alpha: null              # An adapter is scaled by alpha / rank; null is twice the rank.
  lora_targets: null            # The linear maps that get an adapter; null is all of them.
  lora_embeddings: true         # With LoRA, also train the embedding and head. A base model needs it to learn to stop.
  teacher_weight: 0.5           # With a teacher: the divergence's share of the loss. The rest is the text's cross-entropy.
  system: null                  # The system prompt of chats that have none, in training and after; null is the template's.
  val_share: 0.05               # Share of the prompts held out for validation.
  max_lost_share: 0.05          # The stage fails when model.length drops or cuts more than this share of a source.
  branch_from: null             # A checkpoint to go on from, with its optimizer state and data position; or last.
  teacher: null                 # A model to distil from, with the same vocabulary: a folder, or a Hub id or ID@REVISION.
  sources: [demo-chat]          # Chat data; an empty list skips the phase.

align:
  steps: null                   # The length. Set exactly one of steps, tokens and epochs.
  tokens: null                  # Rounded up to a whole step.
  epochs: 1.0                   # Passes over the data. The last batch may be a short one.
  drop_last: false              # With epochs: leave out a short last batch, or fill it with repeats if it is the only one.
  batch: 16                     # Sequences in a step, over all ranks.
  micro_batch: 2                # The most sequences that a device takes at once, or auto. It never changes the gradient.
  optimizer: adamw              # With muon, the layers' matrices use Muon and the rest AdamW.
  adamw_lr_ratio: 1.0           # With muon: the learning rate of the AdamW parameters, as a multiple of the peak rate.
  betas: [0.9, 0.95]            # The decay rates of AdamW's two moments.
  weight_decay: 0.0             # For matrices and embeddings; norms and biases have none.
  clip: 1.0                     # The largest gradient norm; null never clips.
  schedule: cosine              # What follows the warm-up. wsd holds the peak, then falls in a line.
  warmup: 0.05                  # Steps of warm-up; below 1, a share of the run.
  decay_share: 0.2              # With wsd: the share of the run over which the rate falls.
  final_lr_ratio: 0.1           # Where cosine and wsd end, as a multiple of the peak rate.
  precision: auto               # auto is bf16 where the processor has it. Master weights are always fp32.
  compile: default              # The torch.compile mode.
  recompute: false              # Recompute each layer in the backward pass, to save memory.
  mix: null                     # A weight for each source, as its share of the sequences; null weighs them by their size.
  skip_steps: 0                 # With branch_from: leave out this many batches, to pass a loss spike.
  val_tokens: 1000000           # Validation reads at most about this many tokens of each source.
  val_every: 0.2                # Steps between validations; below 1, a share of the run.
  log_every: 10                 # Steps between points of the curves. This and the next four keys rerun nothing.
  checkpoint_every: 1000        # Steps between checkpoints.
  checkpoint_minutes: 30.0      # A checkpoint is also due after this long; null goes by steps alone.
  keep_last: 2                  # How many of the newest checkpoints stay.
  keep_every: null              # A checkpoint is made and kept for good at each multiple of this step.
  keep_best: true               # Pass on the validated step with the lowest loss; false passes on the last.
  lr: 1.0e-06                   # The peak learning rate of this phase.
  lora_rank: null               # Train LoRA adapters of this rank, merged in the output; null trains every weight.
  lora_alpha: null              # An adapter is scaled by alpha / rank; null is twice the rank.
  lora_targets: null            # The linear maps that get an adapter; null is all of them.
  lora_embeddings: true         # With LoRA, also train the embedding and head. A base model needs it to learn to stop.
  beta: 0.1                     # DPO's beta: the higher, the closer the model stays to its reference.
  val_share: 0.05               # Share of the prompts held out for validation.
  max_lost_share: 0.05          # The stage fails when model.length drops or cuts more than this share of a source.
  branch_from: null             # A checkpoint to go on from, with its optimizer state and data position; or last.
  sources: []                   # Preference data; an empty list skips the phase.

rl:
  steps: null                   # The length. Set exactly one of steps, tokens and epochs.
  tokens: null                  # Rounded up to a whole step.
  epochs: 1.0                   # Passes over the data. The last batch may be a short one.
  drop_last: false              # With epochs: leave out a short last batch, or fill it with repeats if it is the only one.
  batch: 16                     # Prompts in a step, over all ranks.
  micro_batch: 4                # The most sequences that a device takes at once, or auto. It never changes the gradient.
  optimizer: adamw              # With muon, the layers' matrices use Muon and the rest AdamW.
  adamw_lr_ratio: 1.0           # With muon: the learning rate of the AdamW parameters, as a multiple of the peak rate.
  betas: [0.9, 0.95]            # The decay rates of AdamW's two moments.
  weight_decay: 0.0             # For matrices and embeddings; norms and biases have none.
  clip: 1.0                     # The largest gradient norm; null never clips.
  schedule: constant            # What follows the warm-up. wsd holds the peak, then falls in a line.
  warmup: 0.05                  # Steps of warm-up; below 1, a share of the run.
  decay_share: 0.2              # With wsd: the share of the run over which the rate falls.
  final_lr_ratio: 0.1           # Where cosine and wsd end, as a multiple of the peak rate.
  precision: auto               # auto is bf16 where the processor has it. Master weights are always fp32.
  compile: none                 # The torch.compile mode.
  recompute: false              # Recompute each layer in the backward pass, to save memory.
  mix: null                     # A weight for each source, as its share of the sequences; null weighs them by their size.
  skip_steps: 0                 # With branch_from: leave out this many batches, to pass a loss spike.
  val_tokens: 250000            # Validation reads at most about this many tokens of each source.
  val_every: 0.2                # Steps between validations; below 1, a share of the run.
  log_every: 1                  # Steps between points of the curves. This and the next four keys rerun nothing.
  checkpoint_every: 1000        # Steps between checkpoints.
  checkpoint_minutes: 30.0      # A checkpoint is also due after this long; null goes by steps alone.
  keep_last: 2                  # How many of the newest checkpoints stay.
  keep_every: null              # A checkpoint is made and kept for good at each multiple of this step.
  keep_best: false              # Pass on the validated step with the lowest loss; false passes on the last.
  lr: 1.0e-06                   # The peak learning rate of this phase.
  lora_rank: null               # Train LoRA adapters of this rank, merged in the output; null trains every weight.
  lora_alpha: null              # An adapter is scaled by alpha / rank; null is twice the rank.
  lora_targets: null            # The linear maps that get an adapter; null is all of them.
  lora_embeddings: true         # With LoRA, also train the embedding and head. A base model needs it to learn to stop.
  reward: exact                 # exact, math, code, or a function of yours as FILE.py:FUNCTION.
  reward_seconds: 10.0          # A reward that takes longer on a completion counts as a fault.
  samples: 8                    # Completions of each prompt, which are compared with each other.
  temperature: 1.0              # Of the completions, in validation too.
  max_tokens: 256               # The longest completion. With its prompt it must also fit in model.length.
  sample_batch: 128             # The most completions that a device writes at once.
  patience: 20                  # Stop after this many steps in which no prompt's rewards differ; null goes on.
  val_share: 0.05               # Share of the prompts held out for validation.
  max_lost_share: 0.05          # The stage fails when model.length drops or cuts more than this share of a source.
  branch_from: null             # A checkpoint to go on from, with its optimizer state and data position; or last.
  sources: []                   # Prompts, each with its answer as the reply; an empty list skips the phase.

eval:
  val_tokens: 1000000           # The held-out loss reads at most about this many tokens of each source.
  prompts: [The Government of the United States, Fellow citizens]  # Texts for the pretrained model to continue.
  chat_prompts: ["Who gave the address of 1862?"]  # Messages for the fine-tuned model to answer.
  sample_tokens: 80             # The most tokens in a sample.
  precision: auto               # auto is fp32 on a CPU, and bf16 on a GPU that has it.
  tasks: []                     # lm-eval tasks, groups or tags; amd-135m for that model's ten; humaneval.
  task_data: {}                 # Local data for a task: {piqa: piqa.jsonl}, or a folder with a copy of its dataset.
  task_folder: null             # A folder with lm-eval task definitions of your own.
  shots: null                   # Solved examples in each prompt; null is each task's own number.
  limit: null                   # Score only this many examples of each task; null scores all.
  batch_tokens: 4096            # About this many tokens of a task go through the model at once.
  baselines: []                 # Other models to score on the tasks: folders, or Hub ids as ID or ID@REVISION.
  run_code: false               # Let humaneval run the code that models write. Read docs/evaluation.md first.
  code_samples: 1               # Solutions for each HumanEval problem; 10 adds pass@10, and 100 pass@100.
  code_temperature: 0.0         # For HumanEval and speculative decoding; 0 takes the likeliest token.
  code_tokens: 512              # The most tokens in a solution.
  target: null                  # A larger model, named as a baseline is, for which the last phase drafts on HumanEval.
  target_device: null           # Such as cpu, cuda or cuda:1; null is the draft's device.
  target_precision: auto        # As precision, for the target.
  draft_tokens: null            # Tokens that the draft proposes for each pass of the target; null measures the fastest.

export:
  formats: [hf]                 # What to write under models/export: any of hf, gguf, megatron, adapter and onnx.
  precision: auto               # Of hf and megatron. auto is bf16 if the model came or trained so, and rounding spares it.
  languages: []                 # For the card: the model's languages, as ISO 639 codes.
  gguf_types: [f16, q8_0]       # One file for each. The Modelfile names the first.
  gguf_modelfile: true          # Write Ollama's Modelfile with gguf. A chat template that Ollama cannot hold needs false.
  megatron_tp: 1                # Tensor-parallel ranks of the Megatron checkpoint, whatever the layout of training.
  megatron_pp: 1                # Its pipeline stages.
  megatron_impl: local          # Megatron's --transformer-impl, which decides the names of the norms.

executor:
  workers: null                 # Shards that the data stages work on at once; null is one for each core.
  ray: null                     # A Ray cluster to run them on: auto, or its head's HOST:PORT; null is this machine.

parallel:
  engine: torch                 # deepspeed offers ZeRO with AdamW; torch offers DDP, FSDP2, tp, pp and Muon.
  ranks: 1                      # Processes over all nodes, one for each device.
  zero: 0                       # torch: 0 is DDP and 3 is FSDP2. deepspeed: the ZeRO stage, 1 to 3.
  tp: 1                         # Ranks that share each layer (tensor parallelism).
  pp: 1                         # Groups that the layers are split into (pipeline parallelism).
  timeout_minutes: 30.0         # A rank that makes no progress for this long prints its stacks and fails the run.

hardware:
  device: auto                  # auto takes a GPU when torch sees one. ROCm is `cuda` to torch, and Ascend is `npu`.
  environment: []               # NAME=value for training and eval, unless the shell has set NAME. It reruns nothing.
  precision: auto               # What a phase's `precision: auto` means here; auto asks the device.
  deterministic: false          # Repeat bit for bit on a GPU too, at a cost in speed. A CPU always does.
  gfx: null                     # The AMD target that the GPUs must have. This and the keys below rerun nothing.
  peak_tflops: null             # One device's peak, for MFU; null measures a large matmul instead.
  memory_gib: null              # The most memory that one rank may use; null asks the device.
