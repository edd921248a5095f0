# @package _global_
# From a raw crawl: articles extracted, English kept, the web rules, and a classifier that prefers
# what is like FineWeb-Edu. For your own pages or WARC files, set sources.crawl.path.
defaults:
  - /base
  - /model/llama-6m@model
  - _self_

recipe: web
lr: 5.0e-3
corpus: [crawl]
filter:
  languages: [en]
  quality:
    good: [fineweb-edu]
    bad: [crawl]
pretrain:
  optimizer: muon
  adamw_lr_ratio: 2.0
  betas: [0.8, 0.95]
  zero_init: true
  base_width: 256
  schedule: wsd
  decay_share: 0.6
  final_lr_ratio: 0.0
