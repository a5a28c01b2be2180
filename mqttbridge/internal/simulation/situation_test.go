package simulation

// situation is something that the seeds together must bring about, or the checks would say little.
type situation int

type tally map[situation]int

var situations []string

func rare(name string) situation {
	situations = append(situations, name)
	return situation(len(situations) - 1)
}

var (
	batchLost      = rare("a batch was lost")
	batchRepeated  = rare("a batch was committed again")
	batchOvertook  = rare("a batch overtook another")
	entrySkipped   = rare("the origin lookup skipped entries")
	gapOpened      = rare("entries were held ahead of a gap")
	gapSealed      = rare("a seal closed a gap")
	afterSeal      = rare("entries came after their origin's seal")
	sealedAlive    = rare("a live node found itself sealed")
	lostAlive      = rare("a live node was declared lost")
	crashed        = rare("a node crashed")
	crashUndid     = rare("a crash took a store back to a flush")
	diskLost       = rare("a node lost its disk")
	snapshotTaken  = rare("a snapshot was installed")
	clockStepped   = rare("a clock was stepped")
	entryFenced    = rare("an entry was fenced")
	lateLogged     = rare("a late message was logged")
	lateValueLost  = rare("a retained write lost to a newer one")
	lateValueWon   = rare("a late retained write became the value")
	tombstoneHeld  = rare("a tombstone kept an older put out")
	qos1Twice      = rare("a QoS 1 publish was logged again from a later connection")
	qos2Repeat     = rare("a repeated QoS 2 publish was acknowledged and not logged")
	numberRepeat   = rare("a repeated number was acknowledged and not logged")
	producerOusted = rare("a producer's connect displaced its earlier one")
	producerBroken = rare("a number was fenced because the one before was lost")
	evicted        = rare("a connection was asked to make way")
	takenOver      = rare("a silent connection was taken over")
	outdated       = rare("an outdated connect was refused")
	withdrawn      = rare("a connect was withdrawn")
	resumedAway    = rare("a session was resumed on another node")
	resent         = rare("a delivery in flight was sent again")
	qos2Recognised = rare("a device recognised a repeated QoS 2 delivery")
	ackOvertook    = rare("a device acknowledged out of order")
	backlogRead    = rare("a session read its backlog from the store")
	valueSent      = rare("a subscription got a retained value")
	willSent       = rare("a will was published")
	willDelayed    = rare("a will was published after its delay")
	willCancelled  = rare("a device came back within its will's delay")
	laneStopping   = rare("a member was asked to hand over lanes")
	memberStalled  = rare("a member stalled")
	oldGrant       = rare("a member reported under an old grant")
	groupRepeat    = rare("a group's QoS 1 message went out again")
	groupQoS2      = rare("a group's message was delivered at QoS 2")
)
