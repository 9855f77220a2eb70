"""The model and its two training loops, `mlm.pretrain` and `tagging.finetune`. Independent of Ray and MLflow."""
