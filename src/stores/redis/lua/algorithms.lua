-- The twins of src/budget/algorithms/, which explains each field. These change a usage in place.
-- Random histories hold the two equal.

-- Each algorithm is built only if a batch uses it, since a script starts from nothing on every call.
local build = {}

local function count_until(end_of)
  return {
    used = function(usage)
      return now < usage.time and usage.amount or 0
    end,
    wait_for = function(usage)
      return usage.time - now
    end,
    charge = function(usage, terms, cost, at)
      if usage.amount == 0 then usage.time = end_of(terms, at) end
      usage.amount = usage.amount + cost < MAX_AMOUNT and usage.amount + cost or MAX_AMOUNT
    end,
    refund = function(usage, _, units)
      usage.amount = max(0, usage.amount - units)
    end,
    expires_at = function(usage)
      return usage.time
    end,
  }
end

build["fixed-window"] = function()
  return count_until(function(terms, at) return at + terms.window end)
end

-- Lua has no time zones, so the claim brings the next two boundaries.
local function period_end(terms, at)
  return at < terms.ends[1] and terms.ends[1] or terms.ends[2]
end

build["calendar"] = function()
  return count_until(period_end)
end

build["sliding-window"] = function()
  local function same_slot(terms, a, b)
    return a - a % terms.slot == b - b % terms.slot
  end

  local function slots_after(usage, cutoff)
    local slots, older = {}, usage.older or {}
    for i = 1, #older, 2 do
      if older[i] > cutoff then slots[#slots + 1] = older[i]; slots[#slots + 1] = older[i + 1] end
    end
    if usage.time > cutoff then slots[#slots + 1] = usage.time; slots[#slots + 1] = usage.amount end
    return slots
  end

  return {
    used = function(usage, terms)
      local cutoff, older, total = now - terms.window, usage.older, usage.amount
      if usage.time <= cutoff then return 0 end
      for i = 1, older and #older or 0, 2 do
        if older[i] > cutoff then total = total + older[i + 1] end
      end
      return total
    end,
    wait_for = function(usage, terms, target)
      local kept, lapsing, older = usage.amount, usage.time, usage.older
      for i = (older and #older or 0) - 1, 1, -2 do
        if kept > target then break end
        lapsing, kept = older[i], kept + older[i + 1]
      end
      return lapsing + terms.window - now
    end,
    charge = function(usage, terms, cost, at)
      if usage.amount > 0 and at > usage.time and not same_slot(terms, usage.time, at) then
        local live = slots_after(usage, at - terms.window)
        usage.older, usage.amount = #live > 0 and live or nil, 0
      end
      usage.time = usage.amount > 0 and usage.time > at and usage.time or at
      usage.amount = usage.amount + cost < MAX_AMOUNT and usage.amount + cost or MAX_AMOUNT
    end,
    refund = function(usage, terms, units, at)
      local slots = slots_after(usage, -1)
      for i = 1, #slots, 2 do
        if same_slot(terms, slots[i], at) then
          if slots[i + 1] > units then slots[i + 1] = slots[i + 1] - units else table.remove(slots, i); table.remove(slots, i) end
          break
        end
      end
      usage.amount = table.remove(slots) or 0
      usage.time = table.remove(slots) or 0
      usage.older = #slots > 0 and slots or nil
    end,
    expires_at = function(usage, terms)
      return usage.time + terms.window
    end,
  }
end

build["token-bucket"] = function()
  local function lack_at(usage, at)
    return usage.amount > 0 and max(0, usage.amount - max(0, at - usage.time) * usage.rate) or 0
  end

  return {
    used = function(usage, terms)
      return ceil(lack_at(usage, now) / terms.window)
    end,
    wait_for = function(usage, terms, target)
      return usage.time - now + ceil((usage.amount - target * terms.window) / usage.rate)
    end,
    charge = function(usage, terms, cost, at)
      local lack = lack_at(usage, at)
      usage.time = lack > 0 and max(usage.time, at) or at
      usage.amount = min(lack + cost * terms.window, MAX_AMOUNT)
      usage.rate = terms.limit
    end,
    refund = function(usage, terms, units, at, cost)
      local refilled = max(0, usage.time - at) * max(usage.rate, terms.limit)
      local outstanding = max(0, cost * terms.window - refilled)
      usage.amount = max(0, usage.amount - min(units * terms.window, outstanding))
    end,
    expires_at = function(usage)
      return usage.time + ceil(usage.amount / usage.rate)
    end,
  }
end
