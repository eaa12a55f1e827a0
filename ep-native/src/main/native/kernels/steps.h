// Every step. Include it after a device's team and rows.
#pragma once

#include "channel.h"
#include "combine.h"
#include "exchange.h"
#include "place.h"
#include "route.h"
#include "step_list.h"
