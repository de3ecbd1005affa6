"""OpenTofu and the AWS provider, as conda-forge lays them out, kept on loopback."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path


class Tofu:
    def __init__(self, prefix, stack, endpoint, key_id, secret):
        self._program = Path(prefix, "bin", "tofu")
        self._stack = stack
        # Bound and never listening, so a call to anything but loopback is refused at once.
        self._dead_end = socket.socket()
        self._dead_end.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{self._dead_end.getsockname()[1]}"

        home = stack.parent / "home"
        mirror = home / "mirror"
        # The package files the provider under Terraform's name for it, not OpenTofu's.
        providers = Path(prefix, "plugins", "registry.terraform.io")
        shutil.copytree(providers, mirror / "registry.opentofu.org", copy_function=os.symlink)
        settings = home / "tofurc"
        settings.write_text(
            f'provider_installation {{\n  filesystem_mirror {{\n    path = "{mirror}"\n  }}\n}}\n'
        )
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_INPUT": "0",
            "TF_VAR_endpoint": endpoint,
            "CHECKPOINT_DISABLE": "1",
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": secret,
        }

    def run(self, command, *arguments):
        """Return the output of a command that has to succeed."""
        started = time.monotonic()
        done = subprocess.run(
            [self._program, command, "-no-color", *arguments],
            cwd=self._stack,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        print(f"tofu {command}: {time.monotonic() - started:.0f} s", flush=True)
        return done.stdout

    def close(self):
        self._dead_end.close()
