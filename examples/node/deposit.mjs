// Adds to a balance in PostgreSQL under a lock, fenced by the lock's token.
//
//   DATABASE_URL=postgres://... node deposit.mjs AMOUNT [--pause]
//
// --pause freezes the process between its read and its write, as a stalled machine would.
import { withLock } from 'leasehold/client';
import pg from 'pg';

const [amount, pause] = process.argv.slice(2);
if (!/^-?\d+$/.test(amount ?? '')) {
  console.error('usage: deposit.mjs AMOUNT [--pause]');
  process.exit(2);
}

const db = new pg.Client({ connectionString: process.env.DATABASE_URL });
await db.connect();

async function deposit({ token, signal }) {
  // A token is an integer of any size, so the column is numeric.
  await db.query(`CREATE TABLE IF NOT EXISTS accounts (
    name text PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, fence numeric NOT NULL)`);

  // The signal aborts when the lock is lost or asked back, and no statement starts after that.
  signal.throwIfAborted();

  // Raise the fence while reading. From here on, no earlier holder can change what was read.
  const { rows } = await db.query(
    `INSERT INTO accounts (name, fence) VALUES ('shop', $1)
     ON CONFLICT (name) DO UPDATE SET fence = $1 WHERE accounts.fence <= $1
     RETURNING balance`,
    [token],
  );
  if (rows.length === 0) throw new Error(`fenced off: token ${token} is out of date`);
  const balance = BigInt(rows[0].balance) + BigInt(amount);

  signal.throwIfAborted();

  // That check is not enough: a pause can come between it and the write.
  if (pause) {
    console.log(`pausing; resume with: kill -CONT ${process.pid}`);
    process.kill(process.pid, 'SIGSTOP');
  }

  const { rowCount } = await db.query(
    `UPDATE accounts SET balance = $2 WHERE name = 'shop' AND fence = $1`,
    [token, balance],
  );
  if (rowCount === 0) throw new Error(`fenced off: token ${token} is out of date`);
  console.log(`balance ${balance}, written with token ${token}`);
}

try {
  // The sidecar renews for a frozen app too. ttlSeconds bounds how long that blocks the others.
  await withLock('accounts', { ttlSeconds: 10 }, deposit);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await db.end();
}
