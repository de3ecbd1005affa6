// node fauxqs.mjs HOST PORT [DATA_DIR]
// fauxqs's own startFauxqs() always binds every interface. This builds the same app, on one host.
import { buildApp } from "fauxqs";
import { PersistenceManager } from "./node_modules/fauxqs/dist/persistence.js";
import { S3Store } from "./node_modules/fauxqs/dist/s3/s3Store.js";
import { SnsStore } from "./node_modules/fauxqs/dist/sns/snsStore.js";
import { SqsStore } from "./node_modules/fauxqs/dist/sqs/sqsStore.js";

const [host, port, dataDir] = process.argv.slice(2);
const stores = { sqsStore: new SqsStore(), snsStore: new SnsStore(), s3Store: new S3Store() };
if (dataDir) {
  const persistence = new PersistenceManager(dataDir);
  persistence.load(stores.sqsStore, stores.snsStore, stores.s3Store);
  for (const store of Object.values(stores)) store.persistence = persistence;
}
await buildApp({ logger: false, stores }).listen({ host, port: Number(port) });
