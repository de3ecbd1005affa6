"""What every service is built on."""

from keepq.auth.authorizer import Authorizer
from keepq.auth.keys import AccessKeys
from keepq.base.clock import Clock
from keepq.base.limits import Limits, Misbehaviour
from keepq.base.tasks import Background
from keepq.encryption.items import Items
from keepq.encryption.keyring import Keyring
from keepq.encryption.master_key import MasterKey
from keepq.encryption.vault import Vault
from keepq.store.catalog import Catalog
from keepq.store.protocol import Leases, NodeStatsTable, Store
from keepq.telemetry.counters import Requests
from keepq.telemetry.history import History
from keepq.telemetry.output import Output


class Core:
    """A server has one. Unlock `master_key` before any service stores or reads a secret."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        limits: Limits,
        *,
        account: str,
        region: str,
        admin_key: tuple[str, str] | None = None,
        no_auth: bool = False,
        leases: Leases | None = None,
        node_stats: NodeStatsTable | None = None,
        misbehaviour: Misbehaviour | None = None,
    ) -> None:
        self.store = store
        self.clock = clock
        self.limits = limits
        self.account = account
        self.region = region
        """With `account`, where declared resources live."""
        self.leases = leases
        """Only a store that several nodes can share has them."""
        self.misbehaviour = misbehaviour
        self.catalog = catalog = Catalog(store)
        self.master_key = MasterKey(catalog)
        self.keyring = Keyring(catalog, self.master_key, clock)
        self.vault = Vault(self.master_key, self.keyring, clock)
        self.items = Items(store, self.vault)
        self.keys = AccessKeys(
            catalog,
            self.master_key,
            clock,
            admin_key,
            account=account,
            no_auth=no_auth,
            roles_enforced_without_keys=limits.roles_enforced_without_keys,
        )
        self.roles = self.keys.roles
        self.authorizer = Authorizer(self.keys, clock)
        self.requests = Requests()
        self.output = Output(clock)
        self.history = History(store, self.items, clock, node_stats)
        self.tasks = Background(clock)
        """Jobs that run until the server stops, and wait for work only through the clock."""
