import pytest

import stichos


@pytest.fixture(scope="session")
def language_model(recorded_mlm):
    return stichos.LanguageModel(recorded_mlm)
