"""Complex tensors print, train and are saved as in PyTorch."""

import io

import numpy as np
import pytest

import rushlight as rl

Z = np.array([[1.25 - 2j, 0.5j, -3], [0.1 + 0.2j, 2 - 1j, -1 - 1j]], np.complex64)
OPTIMIZERS = "SGD Adam AdamW RMSprop Adagrad Adadelta Adamax NAdam RAdam ASGD Rprop LBFGS"


@pytest.mark.parametrize(
    "array", [Z, Z.astype(complex) * 1e9, Z[:0], Z.round(), np.tile(Z, (20, 20)), Z + np.inf]
)
def test_printing(torch, array):
    assert repr(rl.tensor(array)) == repr(torch.tensor(array))


@pytest.mark.parametrize("name", OPTIMIZERS.split())
def test_optimizers(torch, name):
    def trained(lib):
        z = lib.tensor(Z, requires_grad=True)
        options = {"LBFGS": {"max_iter": 3}, "Adagrad": {"initial_accumulator_value": 0.5}}
        optimizer = getattr(lib.optim, name)([z], lr=0.01, **options.get(name, {}))

        def closure():
            optimizer.zero_grad()
            (loss := (z * z - 1j).abs().square().sum()).backward()
            return loss.item()

        for _ in range(3):
            optimizer.step(closure)
        return z.detach().numpy()

    np.testing.assert_allclose(trained(rl), trained(torch), rtol=1e-4)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pending_conjugation_is_carried_out_on_loading(torch, zipped):
    z, file = torch.tensor(Z), io.BytesIO()
    torch.save([z, z.mH, z.clone().conj().imag], file, _use_new_zipfile_serialization=zipped)
    loaded = rl.load(io.BytesIO(file.getvalue()))
    assert [x.tolist() for x in loaded] == [x.tolist() for x in (Z, Z.conj().T, -Z.imag)]
