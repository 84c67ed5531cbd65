import { ANNOTATIONS_START, SCANNED_RECORDS, STORE_FORMAT } from '../driver.ts';

// Versions stay text throughout. Lua's numbers are exact only up to 2^53, and HINCRBY stops at 2^63.

/**
 * The replication id is new after each restart or promotion, when writes may have been lost. It
 * must be read inside the script: the server could fail over between a separate call and the write.
 */
const READ_RUN = `
local function unsupported(cause)
  return redis.error_reply('UNSUPPORTED ' .. cause ..
    ', or keep the keys on another Redis, on PostgreSQL or on Leases')
end
local info = redis.pcall('INFO', 'replication')
local run = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
if not run then
  local cause = type(info) == 'string' and 'reports no replication id' or 'refuses INFO inside a script'
  return unsupported('it ' .. cause .. ', so a failover that loses a grant would go unnoticed. ' ..
    'Let this user run INFO in scripts')
end
`;

/**
 * Each grant and renewal checks the policy, since it can change at any time. It is read from INFO,
 * because managed services forbid CONFIG.
 */
const CHECK_EVICTION = `
local memory = redis.call('INFO', 'memory')
local allKeys = string.find(memory, 'maxmemory_policy:allkeys', 1, true)
if allKeys and not string.find(memory, 'maxmemory:0', 1, true) then
  return unsupported('its maxmemory-policy is ' .. string.match(memory, 'allkeys[%w-]*', allKeys) ..
    ', which can evict a held key, and so grant it twice. Set noeviction or a volatile policy')
end
`;

/** Changes nothing, but fails as the other scripts would on a server that can't keep locks. */
export const PROBE_SCRIPT = `${READ_RUN}${CHECK_EVICTION}return run`;

const PREAMBLE = `${READ_RUN}
local function above(a, b) return #a > #b or (#a == #b and a > b) end
local function plusOne(number)
  local head, digit, nines = string.match(number, '^(%d*)([0-8])(9*)$')
  if not head then head, digit, nines = '', 0, number end
  return head .. (digit + 1) .. string.rep('0', #nines)
end
if not string.find(info, 'role:master', 1, true) then
  return redis.error_reply('READONLY it is a replica')
end
local space = KEYS[1]
local format, id, pin, pinRun, base, counter =
  unpack(redis.call('HMGET', space, 'format', 'id', 'pin', 'run', 'base', 'version'))
if format and format ~= '${STORE_FORMAT}' then return redis.error_reply('FORMAT ' .. format) end
`;

/** KEYS: the space. ARGV: an id for a new space; to activate, also id, run, pin and floor. */
export const SPACE_SCRIPT = `${PREAMBLE}${CHECK_EVICTION}
if not id then
  id, pin, pinRun, counter = ARGV[1], '0', '', '0'
  redis.call('HSET', space, 'format', '${STORE_FORMAT}', 'id', id, 'pin', pin, 'run', pinRun,
    'base', counter, 'version', counter)
end
if ARGV[2] == id and ARGV[3] == run and above(ARGV[4], pin) then
  pin, pinRun = ARGV[4], run
  base = plusOne(above(ARGV[5], counter) and ARGV[5] or counter)
  redis.call('HSET', space, 'pin', pin, 'run', run, 'base', base, 'version', base)
end
return {id, run, pin, pinRun}
`;

/** The guard is ARGV 2 to 4. */
const CHECK_GUARD = `${PREAMBLE}
if id ~= ARGV[2] or run ~= ARGV[3] or pinRun ~= run or pin ~= ARGV[4] then return {'unbound'} end`;

/** Checks the guard, and reads the record's version and uid. */
const READ_RECORD = `${CHECK_GUARD}
local record = KEYS[2]
local version, uid, keep = unpack(redis.call('HMGET', record, 'version', 'uid', 'keep'))
local keptMs = keep and string.match(keep, '^' .. version .. ' (%d+)')
if version and above(base, version) then version = base end
`;

/**
 * KEYS: the space and the record. ARGV: verb, id, run, pin, version, document, keepMs, channel, and
 * whether the record is in use. Such a record gets no expiry, since the volatile policies evict
 * whatever has one. Its field `keep` has its version and `keepMs` instead, for `SWEEP_SCRIPT`.
 */
export const KEY_SCRIPT = `${READ_RECORD}
local verb, keepMs, inUse = ARGV[1], ARGV[7], ARGV[9] == 'true'
if verb == 'watch' and version and keepMs ~= '0' then redis.pcall('HSET', record, 'expires', '') end
if not ((verb == 'create' and not version) or (verb == 'write' and version == ARGV[5])) then
  return {'current', version or counter, uid, redis.call('HGET', record, 'document')}
end
local persists = inUse or keepMs == '0'
if persists then ${CHECK_EVICTION} end
version = plusOne(counter)
redis.call('HSET', space, 'version', version)
uid = uid or version
redis.call('HSET', record, 'version', version, 'uid', uid, 'document', ARGV[6],
  'keep', inUse and version .. ' ' .. keepMs or '', 'expires', '')
if persists then redis.call('PERSIST', record) else redis.call('PEXPIRE', record, keepMs) end
redis.pcall('PUBLISH', ARGV[8], version .. ' ' .. uid .. ' ' .. ARGV[6])
return {'written', version, uid}
`;

/** KEYS: the space and the record. ARGV: uid, id, run, pin, label, value, channel. */
export const ANNOTATE_SCRIPT = String.raw`${READ_RECORD}
local document, label, value = redis.call('HGET', record, 'document'), ARGV[5], ARGV[6]
local _, start = string.find(document or '', '${ANNOTATIONS_START}', 1, true)
if uid ~= ARGV[1] or not start then return {'current', version or counter, uid, document} end
local _, opening = string.find(document, label .. '"', start, true)
if opening then
  local closing = string.find(document, '["\\]', opening + 1)
  while closing and string.sub(document, closing, closing) ~= '"' do
    closing = string.find(document, '["\\]', closing + 2)
  end
  if not closing then return {'current', version, uid, document} end
  document = string.sub(document, 1, opening - 1) .. value .. string.sub(document, closing + 1)
else
  local comma = string.sub(document, start + 1, start + 1) == '}' and '' or ','
  document = string.sub(document, 1, start) .. label .. value .. comma .. string.sub(document, start + 1)
end
version = plusOne(counter)
redis.call('HSET', space, 'version', version)
redis.call('HSET', record, 'version', version, 'document', document,
  'keep', keptMs and version .. ' ' .. keptMs or '')
redis.pcall('PUBLISH', ARGV[7], version .. ' ' .. uid .. ' ' .. document)
return {'annotated', version, uid, document}
`;

/**
 * KEYS: the space. Drops the records whose holders and waiters died, going on from where the last
 * sweep stopped. The first sweep to see a version sets its `expires`, by the server's clock. A `keep`
 * of another version is void. Nothing here gives an error reply, which would end the connection.
 */
export const SWEEP_SCRIPT = `
local space = KEYS[1]
local format, cursor = unpack(redis.call('HMGET', space, 'format', 'swept'))
local info = redis.pcall('INFO', 'server')
local now = type(info) == 'string' and tonumber(string.match(info, 'server_time_usec:(%d+)%d%d%d'))
local batch = redis.pcall('SCAN', cursor or '0', 'MATCH', space .. ':*', 'COUNT', ${SCANNED_RECORDS})
if format ~= '${STORE_FORMAT}' or not now or batch.err then return end
for _, record in ipairs(batch[2]) do
  local version, keep, expires = unpack(redis.call('HMGET', record, 'version', 'keep', 'expires'))
  local keptMs = keep and string.match(keep, '^' .. version .. ' (%d+)')
  if keptMs and expires == '' then
    redis.pcall('HSET', record, 'expires', string.format('%.0f', now + keptMs))
  elseif keptMs and tonumber(expires) < now then
    redis.pcall('PEXPIRE', record, 0)
  end
end
redis.pcall('HSET', space, 'swept', batch[1])
`;

/** A small batch keeps a cursor short, since that may name the keys of one. */
const SCAN_BATCH = 10;

/**
 * KEYS: the space. ARGV: SCAN's cursor, id, run, pin, how many records are enough, and the text of
 * an idle state. A refused SCAN is no error reply, which would end the connection that renewals use.
 */
export const SCAN_SCRIPT = `${CHECK_GUARD}
local cursor, found = ARGV[1], {}
for _ = 1, ${SCANNED_RECORDS / SCAN_BATCH} do
  local batch = redis.pcall('SCAN', cursor, 'MATCH', space .. ':*', 'COUNT', ${SCAN_BATCH})
  if batch.err then return {'refused', batch.err} end
  for _, record in ipairs(batch[2]) do
    local uid, document = unpack(redis.call('HMGET', record, 'uid', 'document'))
    if document and not string.find(document, ARGV[6], 1, true) then
      found[#found + 1] = {cursor, string.sub(record, #space + 2), uid or '0', document}
    end
  end
  cursor = batch[1]
  if cursor == '0' or #found >= tonumber(ARGV[5]) then break end
end
return {'found', cursor, found}
`;
