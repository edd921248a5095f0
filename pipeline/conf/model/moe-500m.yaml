# ReasonBorn's mixture of experts. Its source gives no FFN size; 3968 reaches 500M.
init_from: null
revision: null
family: qwen3_moe
length: 2048
width: 768
layers: 18
heads: 12
kv_heads: 12
ffn: 3968
activation: silu
vocab_size: 50000
tied: true
norm_eps: 1.0e-6
rope_base: 10000.0
rope_scaling: null
experts: 8
active_experts: 2
expert_layers: [4, 8, 12, 16]
balance_weight: 0.01
