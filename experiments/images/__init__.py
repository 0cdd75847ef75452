"""CIFAR-100 class by class, with no pretraining and no stored image. See docs/images.md."""

EXPERIMENTS = ("cold_start", "same_features")
