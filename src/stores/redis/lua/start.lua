-- A batch of operations, as ../batch.ts encodes them. ../script.ts joins this file to the others that a batch needs.
-- KEYS: the batch's id, then one key for each budget of each operation.
-- ARGV: the deadline, when the id may be forgotten (empty if it needs none), then the terms and the operations as JSON.
-- Returns a status, the time, a list of notes, then for each budget: a wait, what is used, when more arrives, and a receipt.
-- Few verdicts need a note: the verdict's number, what is left of a lockout, whether that began now, and whether a
-- settle could lift the denial.

local DONE, LATE, REPEATED = 0, 1, 2
local NEVER = -1
local MAX_AMOUNT = 9007199254740991

local KEYS, call, pack, unpack_struct = KEYS, redis.call, struct.pack, struct.unpack
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

-- Stamps name windows and leases. They start from the server's microseconds, so none is used twice.
local time = call("TIME")
local stamp = time[1] * 1000000 + time[2]
local now = floor(stamp / 1000)

local values = call("MGET", unpack(KEYS))
if values[1] then return { REPEATED, now } end
if now > tonumber(ARGV[1]) then return { LATE, now } end
-- A server that is out of memory or read-only refuses a script's first write or none, so nothing is half done.
if ARGV[2] ~= "" then call("SET", KEYS[1], "", "PXAT", ARGV[2]) end

local function new_receipt()
  stamp = stamp + 1
  return stamp
end

-- By name. Each changes a usage in place, and random histories hold it equal to its twin.
local algorithms = {}
