"""The tagger with its training-only parameters and its losses."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.treebanks.labels import get_class_names
from stichos.trainables.config import TaggerConfig
from stichos.trainables.data.batches import IGNORE_INDEX
from stichos.trainables.data.windows import tokenize_words
from stichos.trainables.models.affixes import AffixEmbedding
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.models.initialization import init_normal_weights
from stichos.trainables.models.roberta import TokenClassifier

# Below 1, which sharpens the pseudo-labels.
_PSEUDO_LABEL_TEMPERATURE = 0.5


class TaggerTrainingModule(nn.Module):
    """Adds affix embeddings and an auxiliary morphology head, which both improve accuracy on unseen words."""

    class_ids: Tensor
    feats_ids: Tensor
    feats_table: Tensor

    def __init__(self, checkpoint: Checkpoint, config: TaggerConfig, train: list[TaggedSentence]) -> None:
        super().__init__()
        assert config.hidden_dropout_prob is not None
        self._config, hidden_size, tokenizer = config, checkpoint.config.hidden_size, checkpoint.text_settings.tokenizer
        labels, class_ids = _encode_labels(
            [name for sentence in train for name in get_class_names(sentence, config.label)]
        )
        model_config = replace(checkpoint.config, hidden_dropout_prob=config.hidden_dropout_prob)
        self.tagger = TokenClassifier(model_config, labels, config.classifier_dropout)
        init_normal_weights(self.tagger.classifier)
        checkpoint.load_weights(self.tagger.encoder, prefix="encoder.")
        # If trained, the embeddings of the treebank's tokens would drift away from those of all other tokens.
        self.tagger.encoder.words.requires_grad_(config.train_embeddings)
        token_ids = set().union(*tokenize_words(tokenizer, (sentence.words for sentence in train)))
        self.affixes = nn.ModuleList()
        if config.affixes:
            self.affixes.append(AffixEmbedding.from_treebank(tokenizer, token_ids, hidden_size))
        if config.paradigms:
            self.affixes.append(AffixEmbedding.from_paradigms(tokenizer, token_ids, hidden_size))

        # Each distinct FEATS value has an id. Id 0 is the empty string, for a treebank without that column.
        word_feats = (feats for sentence in train for feats in sentence.feats or [""] * len(sentence.words))
        feats_values, feats_ids = _encode_labels(["", *word_feats])
        feature_sets = [set(feats.split("|")) - {"", "_"} for feats in feats_values]
        features = sorted(set().union(*feature_sets))
        table = torch.tensor([[name in feature_set for name in features] for feature_set in feature_sets]).float()
        for name, tensor in (("class_ids", class_ids), ("feats_ids", feats_ids[1:]), ("feats_table", table)):
            self.register_buffer(name, tensor, persistent=False)
        self._morphology_weight = config.morphology_weight if features else 0.0
        if self._morphology_weight:
            self.morphology = nn.Linear(hidden_size, len(features))
            init_normal_weights(self.morphology)
            counts = torch.bincount(self.feats_ids, minlength=len(table)).float()[1:]
            self.morphology.bias.data = torch.logit(counts @ table[1:] / counts.sum(), eps=1e-6)

    def forward(self, input_ids: Tensor, target_indices: Tensor) -> Tensor:
        """Return the classifier's input at `target_indices`."""
        embeddings, config = self.tagger.encoder.embed_tokens(input_ids), self._config
        if self.training and config.affixes and config.token_dropout:
            embeddings = embeddings * (torch.rand(*input_ids.shape, 1, device=input_ids.device) >= config.token_dropout)
        for affixes in self.affixes:
            embeddings = embeddings + affixes(input_ids, config.affix_dropout * self.training)
        return self.tagger.dropout(self.tagger.encoder(input_ids, target_indices, embeddings))

    @torch.no_grad()
    def merge_affix_embeddings(self) -> TokenClassifier:
        """Return an equivalent standard tagger."""
        tagger = copy.deepcopy(self.tagger) if self.affixes else self.tagger
        for affixes in self.affixes:
            assert isinstance(affixes, AffixEmbedding)
            tagger.encoder.words.weight += affixes.embed_vocabulary()
        return tagger

    def compute_loss(self, input_ids: Tensor, target_indices: Tensor, word_indices: Tensor) -> Tensor:
        """Return the loss summed over the targets. `word_indices` has each target's word index in the train split."""
        hidden = self(input_ids, target_indices)
        is_target, word_indices = word_indices != IGNORE_INDEX, word_indices.clamp(min=0)
        losses = F.cross_entropy(self.tagger.classifier(hidden).float(), self.class_ids[word_indices], reduction="none")
        if self._morphology_weight:
            feats_ids, logits = self.feats_ids[word_indices], self.morphology(hidden).float()
            feature_losses = F.binary_cross_entropy_with_logits(logits, self.feats_table[feats_ids], reduction="none")
            losses = losses + self._morphology_weight * feature_losses.sum(1) * (feats_ids > 0)
        return (losses * is_target).sum()

    def compute_consistency_loss(self, input_ids: Tensor, target_indices: Tensor, word_indices: Tensor) -> Tensor:
        """For unlabeled text: the cross-entropy of the predictions with dropout against those without."""
        logits = self.tagger.classifier(self(input_ids, target_indices)).float()
        self.eval()
        with torch.no_grad():
            teacher_logits = self.tagger.classifier(self(input_ids, target_indices)).float()
            pseudo_labels = (teacher_logits / _PSEUDO_LABEL_TEMPERATURE).softmax(-1)
        self.train()
        return (F.cross_entropy(logits, pseudo_labels, reduction="none") * (word_indices != IGNORE_INDEX)).sum()


def _encode_labels(labels: list[str]) -> tuple[list[str], Tensor]:
    id_by_label = {label: index for index, label in enumerate(sorted(set(labels)))}
    return list(id_by_label), torch.tensor([id_by_label[label] for label in labels])
