"""Fetches a trained model's file from Hugging Face by name, and checks its SHA-256."""

from dataclasses import dataclass
from pathlib import Path

from runners.errors import MachineError
from runners.host.checksums import file_sha256


@dataclass(frozen=True)
class HubFile:
    repository: str
    commit: str
    name: str
    sha256: str

    def fetch(self) -> Path:
        """Return the file from Hugging Face's own cache, after downloading it if it is missing or damaged."""
        for is_forced in (False, True):
            path = self._download(is_forced)
            if (found := file_sha256(path)) == self.sha256:
                return path
        raise MachineError(
            f"{self.name} of {self.repository} has sha256 {found}, but the suite `trained` expects {self.sha256}. "
            "Check HF_ENDPOINT, and any proxy between this machine and Hugging Face."
        )

    def _download(self, is_forced: bool) -> Path:
        from huggingface_hub import hf_hub_download  # slow to import, and absent from the job that reports

        try:
            return Path(hf_hub_download(self.repository, self.name, revision=self.commit, force_download=is_forced))
        except Exception as error:  # those of the hub and of its HTTP clients share no narrower base class
            raise MachineError(
                f"Could not download {self.name} of {self.repository} from Hugging Face ({type(error).__name__}). "
                "The suite `trained` needs the network once, and no other suite does. "
                "Check the network and HF_HUB_OFFLINE, or choose another suite."
            ) from error
