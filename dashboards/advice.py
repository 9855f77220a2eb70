"""The sentences about a search's outcome that the console and the report share."""

_MAX_NAMED_TRIALS = 8
# In nats. Two seeds of one setting differ by about as much.
_MIN_USEFUL_GAIN = 0.03


def describe_ties(trial_names: list[str]) -> str:
    named, hidden_count = ", ".join(trial_names[:_MAX_NAMED_TRIALS]), len(trial_names) - _MAX_NAMED_TRIALS
    return f"It ties with {named}{f' and {hidden_count} more' if hidden_count > 0 else ''}."


def advise_on_time(epochs: float, is_overfitted: bool, doubled_time_loss_reduction: float | None) -> str:
    passes = f"{epochs:,.0f}" if epochs >= 10 else f"{epochs:.2g}"
    if is_overfitted:
        return (
            f"The final training overfitted in {passes} passes over the corpus, so the model is from before its end. "
            "More time or a larger model would not help. Add text, or raise the dropout or the weight decay."
        )
    sentence = f"Training made {passes} passes over the corpus."
    if doubled_time_loss_reduction is None:
        return sentence
    if doubled_time_loss_reduction < _MIN_USEFUL_GAIN:
        return f"{sentence} Twice the time would gain little. More text would help."
    return f"{sentence} Twice the time would lower the loss by about {doubled_time_loss_reduction:.2f}."
