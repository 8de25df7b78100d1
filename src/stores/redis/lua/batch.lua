-- Runs the batch. `build_operations` is budget.lua and operations.lua, which most batches never need.

local all_terms, operations = unpack(cjson.decode(ARGV[3]))
-- An empty batch is a probe, and tries the one command that it would otherwise not.
if #operations == 0 then call("DEL", KEYS[2]) end

local built, full = {}, nil
for i = 1, #all_terms do
  local terms = all_terms[i]
  built[terms.algorithm] = built[terms.algorithm] or build[terms.algorithm]()
  terms.algorithm = built[terms.algorithm]
end

-- The common case, at two thirds of the cost of the full `take`: plain claims that all fit, on keys with no
-- lockout, failure or unsettled charge. Returns false, having changed nothing, for any other.
local scratch = {}
local function admit_plainly(claims, first_key)
  local count = #claims
  for i = 1, count do
    local terms, key = claims[i], KEYS[first_key + i - 1]
    if not terms.plain or full and full.states[key] then return false end
    local usage, value, used = scratch[i], written[key] or values[first_key + i - 1], 0
    if not usage then
      usage = { amount = 0, time = 0, generation = 0, rate = 0, used = 0 }
      scratch[i] = usage
    end
    usage.older = nil
    if value then
      usage.amount, usage.time, usage.generation, usage.rate = unpack_head(HEAD, value)
      if #value > HEAD_BYTES then
        local older, holds = cmsgpack.unpack(value:sub(HEAD_BYTES + 1))
        if holds then return false end
        usage.older = older
      end
      used = terms.algorithm.used(usage, terms)
    end
    if used + terms.cost > terms.capacity then return false end
    usage.used = used
  end

  for i = 1, count do
    local terms, key, usage = claims[i], KEYS[first_key + i - 1], scratch[i]
    local algorithm, used, old_expiry = terms.algorithm, usage.used + terms.cost, nil
    if usage.used > 0 then
      old_expiry = algorithm.expires_at(usage, terms)
    else
      stamp = stamp + 1
      usage.amount, usage.rate, usage.older, usage.generation = 0, 0, nil, stamp
    end
    algorithm.charge(usage, terms, terms.cost, now)
    local value, expiry = pack(HEAD, usage.amount, usage.time, usage.generation, usage.rate), algorithm.expires_at(usage, terms)
    if usage.older then value = value .. cmsgpack.pack(usage.older) end
    if expiry == old_expiry then call("SET", key, value, "KEEPTTL") else call("SET", key, value, "PXAT", expiry) end
    written[key] = value
    reply[replied + 1], reply[replied + 2] = 0, terms.capacity - used
    reply[replied + 3], reply[replied + 4] = algorithm.wait_for(usage, terms, used - 1), usage.generation
    replied = replied + 4
  end
  return true
end

-- An operation is its code, how many times in a row it comes, its claims' terms, and any arguments.
local key_index = 2
for i = 1, #operations do
  local operation, times, claims, extra = unpack(operations[i])
  for n = 1, #claims do claims[n] = all_terms[claims[n]] end
  for _ = 1, times do
    if not ((operation == TAKE or operation == PART) and admit_plainly(claims, key_index)) then
      full = full or build_operations()
      full.run(operation, claims, key_index, extra)
    end
    key_index = key_index + #claims
  end
end
if full then full.finish() end
return reply
