package devices

import "math"

// nvidiaGPU is one physical GPU, and what must be kept between its readings.
type nvidiaGPU struct {
	*nvml
	index uint32
	// identity has no UUID until the GPU has given one. Then device is valid.
	identity Reading
	device   handle
	// failed says that a call of the present reading found the GPU lost, or in need of a reset.
	failed bool

	// events is zero while Xid errors cannot be watched.
	events        handle
	xids, lastXid uint64

	gpm    sampler
	slices map[string]*sampler
}

var directions = [2]string{"transmit", "receive"}

// ok tells whether a call gave its value, and notes a failed GPU.
func (g *nvidiaGPU) ok(r result) bool {
	g.failed = g.failed || r == gpuIsLost || r == resetRequired
	return r == success
}

func (g *nvidiaGPU) read() []Reading {
	g.failed = false
	if g.identity.UUID == "" {
		r := g.Handle(g.index, &g.device)
		if r == success {
			g.identity, r = g.identify(g.device)
		}
		if r == noPermission || r == blockedBySystem {
			return nil // It belongs to another container.
		} else if r != success {
			reading := Reading{UUID: unnamed(int(g.index))}
			reading.addStatus(true)
			return []Reading{reading}
		}
	}
	whole := g.identity
	var slices []Reading
	g.readXids(&whole)
	g.readMemory(&whole, g.device)
	// Each further call to a failed GPU could take seconds.
	if !g.failed {
		g.readSensors(&whole)
		g.readThrottles(&whole)
		g.readCounters(&whole)
		if slices = g.readSlices(); slices == nil {
			whole.Processes = g.processes(g.device)
		}
	}
	all := append([]Reading{whole}, slices...)
	for i := range all {
		all[i].addStatus(g.failed)
	}
	return all
}

// readXids takes the events that the driver has queued since the last reading, and waits for none.
func (g *nvidiaGPU) readXids(r *Reading) {
	if g.events == 0 {
		var events handle
		if g.NewEvents(&events) != success {
			return
		}
		if !g.ok(g.RegisterEvents(g.device, xidEvent, events)) {
			g.FreeEvents(events)
			return
		}
		g.events = events
	}
	// A storm of errors must not keep the reading from ending.
	for range 1000 {
		var event eventData
		if !g.ok(g.NextEvent(g.events, &event, 0)) {
			break
		}
		if event.eventType == xidEvent {
			g.xids, g.lastXid = g.xids+1, event.eventData
		}
	}
	r.add(errorCount, float64(g.xids), "xid")
	if g.xids > 0 {
		r.add(lastXid, float64(g.lastXid))
	}
}

func (g *nvidiaGPU) readMemory(r *Reading, device handle) {
	if memory := (memoryInfo{version: memoryVersion}); g.ok(g.Memory(device, &memory)) {
		r.add(memoryLimit, float64(memory.total))
		r.add(memoryUsage, float64(memory.used))
	}
}

func (g *nvidiaGPU) readSensors(r *Reading) {
	var rates utilizationRates
	if g.ok(g.Utilization(g.device, &rates)) {
		r.add(utilization, float64(rates.gpu)/100, "general")
	}
	var value uint32
	if g.ok(g.Power(g.device, &value)) {
		r.add(power, float64(value)/1e3)
	}
	if g.ok(g.PowerLimit(g.device, &value)) {
		r.add(powerLimit, float64(value)/1e3)
	}
	if g.ok(g.Temperature(g.device, coreSensor, &value)) {
		r.add(temperature, float64(value), "core")
	}
	if g.ok(g.Clock(g.device, smClock, &value)) {
		r.add(speed, float64(value)*1e6, "sm")
	}
	if g.ok(g.Clock(g.device, memoryClock, &value)) {
		r.add(speed, float64(value)*1e6, "memory")
	}
	var millijoules uint64
	if g.ok(g.Energy(g.device, &millijoules)) {
		r.add(energy, float64(millijoules)/1e3)
	}
}

func (g *nvidiaGPU) readThrottles(r *Reading) {
	var reasons uint64
	if g.ok(g.Throttles(g.device, &reasons)) {
		r.addFlag(throttled, reasons&byPowerCap != 0, "power_cap")
		r.addFlag(throttled, reasons&(bySoftwareHeat|byHardwareHeat) != 0, "thermal")
		r.addFlag(throttled, reasons&(byHardware|byPowerBrake) != 0, "hardware")
		r.addFlag(throttled, reasons&byClockSetting != 0, "clock_setting")
	}
}

// readCounters reads the fields, which come in one call, and GPM, which counts the traffic that they do not.
func (g *nvidiaGPU) readCounters(r *Reading) {
	const allLinks = math.MaxUint32
	fields := []fieldValue{
		{fieldID: fieldCorrected}, {fieldID: fieldUncorrected}, {fieldID: fieldMemoryHeat}, {fieldID: fieldLinks},
		{fieldID: fieldLinkSent, scopeID: allLinks}, {fieldID: fieldLinkGot, scopeID: allLinks},
	}
	corrected, uncorrected, memoryHeat, linkCount, linkKiB := &fields[0], &fields[1], &fields[2], &fields[3], fields[4:]
	wanted := gpmWithPCIe
	if g.ok(g.Fields(g.device, int32(len(fields)), &fields[0])) {
		if count, ok := corrected.number(); ok {
			r.add(errorCount, count, "corrected")
		}
		if count, ok := uncorrected.number(); ok {
			r.add(errorCount, count, "uncorrected")
		}
		// A GPU with no such sensor may say zero.
		if degrees, _ := memoryHeat.number(); degrees > 0 {
			r.add(temperature, degrees, "memory")
		}
		if links, _ := linkCount.number(); links > 0 && linkKiB[0].nvmlReturn == notSupported {
			wanted = gpmWithNVLink
		} else if links > 0 {
			for i, direction := range directions {
				if kib, ok := linkKiB[i].number(); ok {
					r.add(traffic, kib*1024, "nvlink", direction)
				}
			}
		}
	}

	if g.hasGPM() && g.gpm.read(g.nvml, r, wanted, func(into handle) result { return g.Sample(g.device, into) }) {
		return
	}
	// The fields that count PCIe bytes wrap at 4 GiB, which a busy link moves several times a second. That leaves this
	// call, which sleeps for 20 ms.
	for i, counter := range []uint32{pcieTransmit, pcieReceive} {
		var kibPerSecond uint32
		if g.ok(g.PCIeSample(g.device, counter, &kibPerSecond)) {
			r.add(trafficEstimate, float64(kibPerSecond)*1024, "pcie", directions[i])
		}
	}
}

func (g *nvidiaGPU) hasGPM() bool {
	support := gpmSupport{version: gpmSupportVersion}
	return g.ok(g.GPMSupport(g.device, &support)) && support.isSupportedDevice != 0
}

// readSlices looks for the MIG slices anew, since they may be cut at any time.
func (g *nvidiaGPU) readSlices() []Reading {
	var mode, pending, limit uint32
	if g.MIGMode(g.device, &mode, &pending) != success || mode != migEnabled || g.MaxSlices(g.device, &limit) != success {
		limit = 0
	}
	var readings []Reading
	gone := g.slices
	g.slices = map[string]*sampler{}
	for i := range limit {
		var slice handle
		if g.Slice(g.device, i, &slice) != success {
			continue
		}
		r, identified := g.identify(slice)
		if identified != success {
			continue
		}
		r.Parent, r.Processes = g.identity.UUID, g.processes(slice)
		g.readMemory(&r, slice)
		var instance uint32
		if g.hasGPM() && g.Instance(slice, &instance) == success {
			s := gone[r.UUID]
			if s == nil {
				s = new(sampler)
			}
			delete(gone, r.UUID)
			g.slices[r.UUID] = s
			s.read(g.nvml, &r, gpmActivity, func(into handle) result { return g.SampleInstance(g.device, instance, into) })
		}
		readings = append(readings, r)
	}
	for _, s := range gone {
		s.release(g.nvml)
	}
	return readings
}

func (g *nvidiaGPU) release() {
	if g.events != 0 {
		g.FreeEvents(g.events)
	}
	g.gpm.release(g.nvml)
	for _, s := range g.slices {
		s.release(g.nvml)
	}
}
