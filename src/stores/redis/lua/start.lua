-- A batch of operations, as ../batch.ts encodes them. This file comes first, and batch.lua last.
-- KEYS: the batch's id, then one key for each claim or other operation.
-- ARGV: the deadline, when the id may be forgotten, then the terms and the operations as JSON.
-- Returns a status, the time, then four numbers for each key: a wait, what remains, when more arrives, and a last one.

local DONE, LATE, REPEATED = 0, 1, 2
local TAKE, TRIAL, PART, RECHECK, SETTLE, RESET, RENEW = 1, 2, 3, 4, 5, 6, 7
local MAX_AMOUNT = 9007199254740991

-- The stored form, version 1: amount, time, generation and rate. If any is set, these follow in
-- MessagePack: older, holds, locked_until, failures and leases.
local HEAD, HEAD_BYTES = "<dddd", 32

local KEYS, call, pack, unpack_head = KEYS, redis.call, struct.pack, struct.unpack
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

-- Stamps name windows and leases. They start from the server's microseconds, so none is used twice.
local time = call("TIME")
local stamp = time[1] * 1000000 + time[2]
local now = floor(stamp / 1000)

local values = call("MGET", unpack(KEYS))
if values[1] then return { REPEATED, now } end
if now > tonumber(ARGV[1]) then return { LATE, now } end
-- The first write: a server that is out of memory or read-only refuses it, and nothing is half done.
call("SET", KEYS[1], "", "PXAT", ARGV[2])

local reply, replied = { DONE, now }, 2
-- What this batch has written, by key. MGET's answer is out of date for those.
local written = {}
