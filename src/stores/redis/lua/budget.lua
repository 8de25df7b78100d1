-- The twin of src/stores/memory/budget.ts. `holds` counts the charges that await a settle.

local function clear_usage(state)
  state.amount, state.holds, state.older, state.failures = 0, 0, nil, nil
end

local function lock_left(state, terms)
  return terms.lockout > 0 and state.locked_until > now and state.locked_until - now or 0
end

local function used_now(state, terms)
  local used = state.amount > 0 and terms.algorithm.used(state, terms) or 0
  if used > 0 then return used end
  clear_usage(state)
  if state.locked_until <= now then state.locked_until = 0 end
  return 0
end

local NEVER = -1

local function wait_to_fit(state, terms)
  local used, target = used_now(state, terms), terms.capacity - terms.cost
  if target < 0 or terms.capacity == 0 then return NEVER end
  local wait = used > target and terms.algorithm.wait_for(state, terms, target) or 0
  return state.locked_until > 0 and max(wait, lock_left(state, terms)) or wait
end

local function charge(state, terms, cost)
  if state.amount == 0 then
    stamp = stamp + 1
    state.generation = stamp
  end
  if state.locked_until <= now then state.locked_until = 0 end
  terms.algorithm.charge(state, terms, cost, now)
end

local function lock(state, terms, wait)
  if terms.lockout == 0 or state.locked_until > 0 then return 0 end
  local length = max(terms.lockout, wait)
  state.locked_until = now + length
  return length
end

-- Returns what is left of the budget, and when more arrives.
local function describe(state, terms)
  local algorithm, capacity = terms.algorithm, terms.capacity
  local used = state.amount > 0 and algorithm.used(state, terms) or 0
  local counted = used < capacity and used or capacity
  local wait = counted > 0 and algorithm.wait_for(state, terms, counted - 1) or 0
  local locked = state.locked_until > 0 and lock_left(state, terms) or 0
  if locked == 0 then return capacity - counted, wait end
  return 0, used < capacity and locked or max(wait, locked)
end

local function count_failure(state, terms, cost, at)
  local stored = state.failures or { 0, 0, 0 }
  local failures = { amount = stored[1], time = stored[2], rate = stored[3], older = stored[4] }
  terms.algorithm.charge(failures, terms, cost, at)
  state.failures = { failures.amount, failures.time, failures.rate, failures.older }
  if terms.algorithm.used(failures, terms) + terms.cost <= terms.capacity then return 0 end
  return lock(state, terms, wait_to_fit(state, terms))
end

local function settle(state, terms, receipt, at, cost, effect)
  if terms.algorithm.release then
    terms.algorithm.release(state, receipt)
    return 0
  end
  local still_counts = used_now(state, terms) > 0 and state.generation == receipt
  if still_counts and terms.held then state.holds = max(0, state.holds - 1) end
  if effect == "clear" then
    clear_usage(state)
  elseif cost > terms.cost then
    charge(state, terms, cost - terms.cost)
  elseif cost < terms.cost and still_counts then
    terms.algorithm.refund(state, terms, terms.cost - cost, at)
  end
  local failed = effect == "fail" and cost > 0 and still_counts and terms.lockout > 0
  return failed and count_failure(state, terms, cost, at) or 0
end

local function expiry_of(state, terms)
  local expiry = (state.amount > 0 or state.leases and next(state.leases)) and terms.algorithm.expires_at(state, terms) or 0
  return expiry > state.locked_until and expiry or state.locked_until
end
