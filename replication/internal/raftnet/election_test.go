package raftnet

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

func TestOfTwoCandidatesThatAskAtOnceJustOneGoesOn(t *testing.T) {
	request := func(id string, index uint64) *raft.RequestPreVoteRequest {
		return &raft.RequestPreVoteRequest{RPCHeader: raft.RPCHeader{ID: []byte(id)}, LastLogTerm: 1, LastLogIndex: index}
	}
	synctest.Test(t, func(t *testing.T) {
		for _, pair := range [][2]*raft.RequestPreVoteRequest{{request("a", 5), request("b", 5)}, {request("b", 6), request("a", 5)}} {
			var winner, loser preVotes
			if !winner.mayAsk(pair[0]) || !loser.mayAsk(pair[1]) || winner.mayAnswer(pair[1]) || !loser.mayAnswer(pair[0]) {
				t.Errorf("%s should go on, and %s not", pair[0].ID, pair[1].ID)
			}
			if loser.mayAsk(pair[1]) {
				t.Error("the loser asks again at once")
			}
			if time.Sleep(preVoteLife); !loser.mayAsk(pair[1]) || !winner.mayAnswer(pair[1]) {
				t.Error("a pre-vote that came to nothing still holds up the other")
			}
		}
		var ahead preVotes
		if !ahead.mayAnswer(request("a", 4)) || !ahead.mayAsk(request("b", 5)) {
			t.Error("a rival that cannot win holds up one that can")
		}
	})
}
