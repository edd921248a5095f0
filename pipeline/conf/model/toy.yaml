# tiny, twice as wide: enough to learn a made-up task.
defaults:
  - tiny@_here_
  - _self_

width: 64
ffn: 128
