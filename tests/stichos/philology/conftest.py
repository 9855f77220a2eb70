import pytest

from tests.support.huggingface_models import KINDS, save_huggingface_model


@pytest.fixture(scope="session", params=["native", *KINDS, "modernbert", "albert", "electra"])
def model_directory(request, mlm, tmp_path_factory):
    """A Stichos model, and a Hugging Face model of each supported architecture."""
    if request.param == "native":
        return mlm
    return save_huggingface_model(request.param, tmp_path_factory.mktemp(request.param))
