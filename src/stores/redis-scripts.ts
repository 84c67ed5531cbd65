import { STORE_FORMAT } from './driver.ts';

// Versions stay text throughout: Lua's numbers are exact only up to 2^53.

/** The replication id is new after each restart or promotion, when writes may have been lost. */
const PREAMBLE = `
local function above(a, b) return #a > #b or (#a == #b and a > b) end
local info = redis.call('INFO', 'replication')
if not string.find(info, 'role:master', 1, true) then
  return redis.error_reply('READONLY it is a replica')
end
local run = string.match(info, 'master_replid:(%x+)')
if not run then return redis.error_reply('UNSUPPORTED it reports no replication id') end
local space = KEYS[1]
local format, id, pin, pinRun, base, counter =
  unpack(redis.call('HMGET', space, 'format', 'id', 'pin', 'run', 'base', 'version'))
if format and format ~= '${STORE_FORMAT}' then return redis.error_reply('FORMAT ' .. format) end
`;

/** KEYS: the space. ARGV: an id for a new space; to activate, also id, run, pin and floor. */
export const SPACE_SCRIPT = `${PREAMBLE}
if not id then
  id, pin, pinRun, counter = ARGV[1], '0', '', '0'
  redis.call('HSET', space, 'format', '${STORE_FORMAT}', 'id', id, 'pin', pin, 'run', pinRun,
    'base', counter, 'version', counter)
end
if ARGV[2] == id and ARGV[3] == run and above(ARGV[4], pin) then
  pin, pinRun = ARGV[4], run
  redis.call('HSET', space, 'version', above(ARGV[5], counter) and ARGV[5] or counter)
  redis.call('HINCRBY', space, 'version', 1)
  redis.call('HSET', space, 'pin', pin, 'run', run, 'base', redis.call('HGET', space, 'version'))
end
return {id, run, pin, pinRun}
`;

/** KEYS: the space and the record. ARGV: verb, id, run, pin, version, document, keepMs, channel. */
export const KEY_SCRIPT = `${PREAMBLE}
if id ~= ARGV[2] or run ~= ARGV[3] or pinRun ~= run or pin ~= ARGV[4] then return {'unbound'} end
local verb, record = ARGV[1], KEYS[2]
local version, uid = unpack(redis.call('HMGET', record, 'version', 'uid'))
if version and above(base, version) then version = base end
if not ((verb == 'create' and not version) or (verb == 'write' and version == ARGV[5])) then
  return {'current', version or counter, uid, redis.call('HGET', record, 'document')}
end
redis.call('HINCRBY', space, 'version', 1)
version = redis.call('HGET', space, 'version')
uid = uid or version
redis.call('HSET', record, 'version', version, 'uid', uid, 'document', ARGV[6])
if ARGV[7] == '0' then redis.call('PERSIST', record) else redis.call('PEXPIRE', record, ARGV[7]) end
redis.pcall('PUBLISH', ARGV[8], version .. ' ' .. uid .. ' ' .. ARGV[6])
return {'written', version, uid}
`;
