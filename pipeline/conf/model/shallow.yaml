# Two layers of llama-4m. A draft's time for a token grows with its depth.
defaults:
  - llama-4m@_here_
  - _self_

layers: 2
