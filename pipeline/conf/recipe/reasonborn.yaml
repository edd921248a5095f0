# @package _global_
# ReasonBorn: a 500M mixture of experts from scratch, on 8 x MI300X. Its source's token budgets
# disagree, so 100B is our choice. Its 25th set, HLE, is a benchmark, and is protected here.
defaults:
  - /base
  - /model/moe-500m@model
  - _self_

recipe: reasonborn
lr: 3.0e-4
corpus:
  [stack-v2, grad, openmathinstruct, proof-pile, finemath, pubmed, smollm-corpus, fineweb-edu, dclm,
   python-code, java-code, cpp-code, php-code, javascript-code, maths-college, jee-mains,
   camel-chemistry, camel-physics, cosmopedia, ncert, opus-reasoning, physics4kids, persona,
   software-architecture]
# Whole, these are tens of terabytes. The budgets are our choice, and they also set the mix.
budgets:
  dclm: 30000000000
  stack-v2: 20000000000
  smollm-corpus: 20000000000
  fineweb-edu: 10000000000
  finemath: 10000000000
  cosmopedia: 10000000000
  proof-pile: 8000000000
  pubmed: 8000000000
  python-code: 2000000000
  java-code: 2000000000
  cpp-code: 2000000000
  php-code: 2000000000
  javascript-code: 2000000000
  # These are thought to be smaller. A budget lets `reprolm plan` bound the disk.
  grad: 1000000000
  openmathinstruct: 1000000000
  maths-college: 1000000000
  jee-mains: 1000000000
  camel-chemistry: 1000000000
  camel-physics: 1000000000
  ncert: 1000000000
  opus-reasoning: 1000000000
  physics4kids: 1000000000
  persona: 1000000000
  software-architecture: 1000000000
filter:
  benchmarks: [hle]
  val_share: 0.001
tokenizer:
  vocab_size: 50000
pretrain:
  tokens: 100000000000
  epochs: null
  batch: 2048
  micro_batch: 64
  warmup: 4000.0
  precision: bf16
  compile: max-autotune
export:
  languages: [en]
parallel:
  ranks: 8
