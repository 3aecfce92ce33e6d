"""A tiny random model with the architecture of the local conflict judge's NLI model."""


def save_tiny_nli_model(directory):
    """Write the model and a word-level tokenizer to `directory`, as a Hub snapshot has them."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import (
        DebertaV2Config,
        DebertaV2ForSequenceClassification,
        PreTrainedTokenizerFast,
    )

    words = ["pad", "cls", "sep", "unk", "a", "cup", "mug"]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="unk"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("sep", 2), ("cls", 1))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="pad").save_pretrained(directory)
    torch.manual_seed(0)
    config = DebertaV2Config(
        vocab_size=len(words),
        hidden_size=8,
        pooler_hidden_size=8,
        num_hidden_layers=5,
        num_attention_heads=1,
        intermediate_size=8,
        initializer_range=0.5,
        num_labels=3,
        relative_attention=True,
        position_buckets=256,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    )
    DebertaV2ForSequenceClassification(config).half().float().save_pretrained(directory)
