package replay_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/replay"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

const generation ident.Generation = 7

var (
	filters = []string{"a"}
	midway  = token.Token{After: 10, ReplayEnd: 20, Key: token.Key{Position: 15}, Scope: token.ScopeOf(filters)}
)

func TestEveryOptionIsRead(t *testing.T) {
	wordings := map[entry.RequestHash]replay.Options{0: {}}
	for options, want := range map[replay.Options]entry.Replay{
		{From: "earliest"}:                      {},
		{From: "earliest", SkipLate: true}:      {},
		{Last: "1"}:                             {Last: 1},
		{Last: "1000000"}:                       {Last: token.MaxLast},
		{From: "10m", Last: "5"}:                {Start: entry.FromAgo, Time: 600_000, Last: 5},
		{From: "1h30m0.25s"}:                    {Start: entry.FromAgo, Time: 5_400_250},
		{From: "0s"}:                            {Start: entry.FromAgo},
		{From: "2001-09-09T01:46:40Z"}:          {Start: entry.FromTime, Time: 1e12},
		{From: "2001-09-09T03:46:40.007+02:00"}: {Start: entry.FromTime, Time: 1e12 + 7},
		{From: "2001-09-09t01:46:40z"}:          {Start: entry.FromTime, Time: 1e12},
		{From: "1900-01-01T00:00:00Z"}:          {Start: entry.FromTime},
		{From: token.Plain(9).Text(generation)}: {Start: entry.FromToken, Token: token.Plain(9)},
		{From: midway.Text(generation)}:         {Start: entry.FromToken, Token: midway},
	} {
		got, err := options.Parse(generation, filters)
		if err != nil {
			t.Fatalf("%+v: %v", options, err)
		}
		if want.RequestHash = got.RequestHash; *got != want {
			t.Errorf("%+v: got %+v, want %+v", options, *got, want)
		}
		if other, taken := wordings[got.RequestHash]; taken {
			t.Errorf("%+v has the wording of %+v", options, other)
		}
		wordings[got.RequestHash] = options
	}
}

// A session stores the request hash, and must recognise the same request after an upgrade.
func TestRequestHashIsPinned(t *testing.T) {
	if got, err := (replay.Options{From: "10m", Last: "5", SkipLate: true}).Parse(generation, filters); err != nil || got.RequestHash != 1536544655 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSkippingLateMessagesIsNoReplay(t *testing.T) {
	if got, err := (replay.Options{SkipLate: true}).Parse(generation, filters); got != nil || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	refused := func(options replay.Options, want string) {
		t.Helper()
		if got, err := options.Parse(generation, filters); got != nil || err == nil || err.Error() != want {
			t.Errorf("got %+v, %v; want %s", got, err, want)
		}
	}
	long := strings.Repeat("9", 60_000)
	quoted := func(word string) string { return `"` + word[:min(len(word), 40)] + `"` }
	for _, last := range []string{"0", "-1", "+1", "1000001", "4294967297", "1.5", "five", " 5", "0x5", long} {
		refused(replay.Options{From: "earliest", Last: last}, "last must be a number from 1 to 1000000, not "+quoted(last))
	}
	for _, from := range []string{
		"latest", "Earliest", "10", "2d", "-10m", "9999999h", "2001-09-09", "2001-09-09T01:46:40", "2001-13-09T01:46:40Z",
		token.Plain(9).Text(generation)[1:], long,
	} {
		refused(replay.Options{From: from}, "from must be earliest, an RFC 3339 time, a duration such as 10m or 48h, or a token; "+
			quoted(from)+" is none, or the token is garbled")
	}
	refused(replay.Options{From: token.Plain(9).Text(generation + 1)}, "the token is from another cluster")
	other := midway
	other.Scope++
	refused(replay.Options{From: other.Text(generation)}, "the token is from the middle of a replay of other filters")
}

func fromToken(t token.Token, last token.Count) entry.Replay {
	return entry.Replay{Start: entry.FromToken, Token: t, Last: last}
}

func TestBeginAtEveryEdge(t *testing.T) {
	head, floor := state.Head{Position: 20, Time: 9000}, entry.CutPoint{Position: 10, Time: 4000}
	whole, served := token.Token{After: 10, ReplayEnd: 20}, token.ServedByIsland{Site: 1, Through: 2}
	for name, c := range map[string]struct {
		replay  entry.Replay
		whole   bool // nothing has left the log
		token   token.Token
		since   ident.CommitTime
		refusal error
	}{
		"earliest":                     {token: whole},
		"last":                         {replay: entry.Replay{Last: 3}, token: token.Token{After: 10, ReplayEnd: 20, Last: 3}},
		"a token below the floor":      {replay: fromToken(token.Plain(9), 0), refusal: state.ErrPruned},
		"a token at the floor":         {replay: fromToken(token.Plain(10), 0), token: whole},
		"a token and last":             {replay: fromToken(token.Plain(19), 3), token: token.Token{After: 19, ReplayEnd: 20, Last: 3}},
		"a token at the head":          {replay: fromToken(token.Plain(20), 3), token: token.Plain(20)},
		"an island's token":            {replay: fromToken(token.Token{After: 12, ServedByIsland: served}, 0), token: token.Token{After: 12, ReplayEnd: 20, ServedByIsland: served}},
		"an island's, below the floor": {replay: fromToken(token.Token{After: 9, ServedByIsland: served}, 0), refusal: state.ErrPruned},
		"a token past the head":        {replay: fromToken(token.Plain(21), 0), refusal: replay.ErrAhead},
		"midway, on its own terms":     {replay: fromToken(midway, 3), token: midway},
		"midway, with an older live":   {replay: fromToken(token.Token{After: 12, ReplayEnd: 15}, 0), token: token.Token{After: 12, ReplayEnd: 15}},
		"midway, below the floor":      {replay: fromToken(token.Token{After: 9, ReplayEnd: 20, Last: 1, TopicAfter: 15}, 0), refusal: state.ErrPruned},
		"midway, past the head":        {replay: fromToken(token.Token{After: 10, ReplayEnd: 21}, 0), refusal: replay.ErrAhead},
		"the floor's time":             {replay: entry.Replay{Start: entry.FromTime, Time: 4000}, refusal: state.ErrPruned},
		"just after it":                {replay: entry.Replay{Start: entry.FromTime, Time: 4001}, token: whole, since: 4001},
		"the future":                   {replay: entry.Replay{Start: entry.FromTime, Time: 9001}, token: whole, since: 9001},
		"1970":                         {replay: entry.Replay{Start: entry.FromTime}, refusal: state.ErrPruned},
		"1970, of a whole log":         {replay: entry.Replay{Start: entry.FromTime}, whole: true, token: token.Token{ReplayEnd: 20}, since: 1},
		"back to the floor's time":     {replay: entry.Replay{Start: entry.FromAgo, Time: 5000}, refusal: state.ErrPruned},
		"not quite so far":             {replay: entry.Replay{Start: entry.FromAgo, Time: 4999}, token: whole, since: 4001},
		"back past 1970":               {replay: entry.Replay{Start: entry.FromAgo, Time: 9001}, refusal: state.ErrPruned},
		"so far, in a whole log":       {replay: entry.Replay{Start: entry.FromAgo, Time: 9001}, whole: true, token: token.Token{ReplayEnd: 20}, since: 1},
	} {
		start, want := floor, entry.Scan{}
		if c.whole {
			start = entry.CutPoint{}
		}
		if c.replay.RequestHash = 77; c.refusal == nil {
			want = entry.Scan{At: 20, Pending: true, Replays: true, RequestHash: 77, Token: c.token, Since: c.since}
		}
		got, err := replay.Begin(&c.replay, head, start)
		if got != want || !errors.Is(err, c.refusal) {
			t.Errorf("%s: got %+v, %v; want %+v, %v", name, got, err, want, c.refusal)
		}
		if errors.Is(err, state.ErrPruned) && !strings.HasSuffix(err.Error(), "the log starts after 1970-01-01T00:00:04.000Z") {
			t.Errorf("%s: %q does not say where the log starts", name, err)
		}
	}
}

// A token whose live is zero is plain, and could not be read back with more in it.
func TestAnEmptyLogGivesPlainTokens(t *testing.T) {
	scan, err := replay.Begin(&entry.Replay{Last: 3}, state.Head{}, entry.CutPoint{})
	if values := replay.Values(state.Head{}); err != nil || scan.Token != token.Plain(0) || values.Token != token.Plain(0) {
		t.Errorf("the last three are %+v, %v, and the values %+v", scan, err, values)
	}
}
