#!/usr/bin/env perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Error qw(attempt error_kind);
use MasterHA::State;
use MasterHA::State::Journal;
use POSIX       ();
use Test::Files qw(read_file scratch write_file);
use Test::More;

use constant { JOURNAL => 'MasterHA::State::Journal', STATE => 'MasterHA::State' };

sub new_state () {
    state $count = 0;
    my $workdir = scratch( 'work' . $count++ );
    mkdir $workdir or die "$workdir: $!";
    return STATE->new( workdir => $workdir, app => 'app1' );
}

sub opened ( $state, $operation = 'failover', %data ) {
    my $journal = JOURNAL->draft( $state, $operation, %data );
    $journal->note;
    return $journal;
}

sub refusal ($code) {
    my $error = attempt { $code->() };
    return $error ? error_kind($error) . ": $error" : 'no error';
}

sub mode_of ($path) { return sprintf '%04o', ( lstat $path )[2] & oct 7777 }

subtest 'from draft to history' => sub {
    my $state   = new_state();
    my $journal = JOURNAL->draft( $state, 'failover', reason => "caf\xc3\xa9 \xff\0\"\n" );
    is JOURNAL->find($state), undef, 'a draft is not found';
    ok !-e $state->path, 'and neither it nor looking for it writes anything';

    my $umask = umask 0;
    $journal->note( left_at => { file => 'bin.000001', pos => 5_000_000_000 } );
    umask $umask;
    is_deeply [ map { mode_of($_) } $state->path, $journal->path ], [qw(0700 0600)], 'private, whatever the umask';

    my $found = JOURNAL->find($state);
    is_deeply $found->data, { %{ $journal->data }, format => 1 }, 'a rerun finds every byte, and the format';
    ok $found->is_resumed && !$journal->is_resumed, 'and knows that it is one';
    my $next = MasterHA::State::Journal->draft( $state, $found->operation, %{ $found->data } );
    ok $next->is_resumed, 'as does a draft that goes on from it';
    is JOURNAL->find( STATE->new( workdir => $state->workdir, app => 'app2' ) ), undef, 'another cluster does not';

    $found->close( outcome => { exit_code => 10 } );
    is JOURNAL->find($state), undef, 'once closed, it is not open';
    is_deeply [ map { [ $_->{id}, $_->{outcome} ] } JOURNAL->history($state) ],
        [ [ $journal->id, { exit_code => 10 } ] ],
        'but in the history';
};

subtest 'the history' => sub {
    my $state = new_state();
    is JOURNAL->last_move($state), undef, 'starts empty';
    opened( $state, $_ )->close for qw(failover switchover rejoin);
    is_deeply [ map { $_->{operation} } JOURNAL->history($state) ], [qw(rejoin switchover failover)], 'newest first';
    is JOURNAL->last_move($state)->{operation}, 'switchover', 'a rejoin moves no master';

    write_file( $state->path( history => sprintf '2000%04d.json', $_ ), '{"format":1}' ) for 1 .. JOURNAL->KEPT_ENTRIES;
    $state->save( {}, spool => $_, 'piece.json' ) for 101 .. 101 + JOURNAL->KEPT_SPOOLS;
    opened($state)->close;
    my @entries = $state->list('history');
    is_deeply [ scalar @entries, $entries[0] ], [ JOURNAL->KEPT_ENTRIES + 1, '20000004.json' ],
        'the oldest entries of a kind go';
    is_deeply [ $state->list('spool') ], [ 102 .. 101 + JOURNAL->KEPT_SPOOLS ], 'and the oldest spool';
};

subtest 'each kind has its keys' => sub {
    local $ENV{MASTERHA_FATAL_BUGS} = 1;
    my $state = new_state();
    my $error = sub ($code) {
        return eval { $code->(); 1 } ? 'no error' : $@;
    };
    like $error->( sub () { opened( $state, rejoin => ( commit => {} ) ) } ), qr/of a rejoin has no key commit/,
        'in a draft';
    my $journal = opened($state);
    like $error->( sub () { $journal->$_( comit => {} ) } ), qr/no key comit at \S*journal[.]t line/, "in $_"
        for qw(note close);

    $state->save( { %{ $journal->data }, of_another_release => 1 }, JOURNAL->FILE );
    JOURNAL->find($state)->close( outcome => {} );
    is JOURNAL->last_move($state)->{of_another_release}, 1, 'but one that is found keeps whatever it has';
};

subtest 'a journal that cannot be trusted is refused, and left as it is' => sub {
    my $state = new_state();
    my $path  = opened( $state, failover => ( commit => { new_master => 'db2' } ) )->path;
    my $whole = read_file($path) =~ s/\s+\z//r;
    my $find  = sub ($text) {
        write_file( $path, $text );
        return refusal( sub () { JOURNAL->find($state) } );
    };
    my $damaged = qr/\Aio: \Q$path\E is damaged/;
    is_deeply [ grep { $find->( substr $whole, 0, $_ ) !~ $damaged } 0 .. length($whole) - 1 ], [], 'cut at any byte';
    like $find->( $_->[1] ), $damaged, $_->[0]
        for [ 'zeroes' => "\0" x 100 ], [ 'a list' => '[]' ], [ 'no format' => '{}' ],
        [ 'no number' => '{"format":"1x"}' ];
    like $find->('{"format":2}'), qr/\Aio: .* has format 2, from a newer MasterHA/, 'a newer format';
    is read_file($path), '{"format":2}', 'the file stays';
    is $find->($whole),  'no error',     'the whole one is accepted';
};

subtest 'a write that is killed or fails leaves the journal before it' => sub {
    my $state   = new_state();
    my $journal = opened( $state, failover => ( are_stopped => 1 ) );
    write_file( $journal->path . '.1.tmp', '{"format":1,"st' );
    is JOURNAL->find($state)->get('are_stopped'), 1, 'half a draft beside it does no harm';

    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    local *IO::Handle::sync = sub (@) { !!0 };
    like refusal( sub () { $journal->note( are_stopped => 2 ) } ), qr/\Aio: Cannot keep state: .*manager_workdir/,
        'an error';
    is JOURNAL->find($state)->get('are_stopped'), 1, 'and no change';
};

# Each puts something else where the state belongs, with a journal in it. Returns that journal's directory.
my %PLANT = (
    'a symbolic link' => sub ($path) {
        rename $path, "$path.real" and symlink "$path.real", $path or die "$path: $!";
        return "$path.real", qr/is a symbolic link/;
    },
    'a directory open to others' => sub ($path) {
        chmod oct 777, $path or die "$path: $!";
        return $path, qr/is open to other users/;
    },
    "another user's directory" => sub ($path) {
        plan skip_all => 'only root can give a directory away' if $>;
        chown 1, 1, $path or die "$path: $!";
        return $path, qr/belongs to uid 1\b/;
    },
);
for my $name ( sort keys %PLANT ) {
    subtest "in place of the state, $name" => sub {
        my $state = new_state();
        opened($state)->close;
        my $planted = read_file( opened($state)->path );
        my ( $directory, $why ) = $PLANT{$name}->( $state->path );
        like refusal( sub () { JOURNAL->find($state) } ),      $why, 'its journal is not read';
        like refusal( sub () { JOURNAL->last_move($state) } ), $why, 'nor its history';
        like refusal( sub () { opened($state) } ),             $why, 'nothing is written';
        like refusal( sub () { $state->lock } ),               $why, 'and no operation starts';
        is read_file("$directory/journal.json"), $planted, 'it is left alone';
    };
}

subtest 'links inside the state are not written through' => sub {
    my ( $state, $outside ) = ( new_state(), new_state()->directory );
    write_file( "$outside/file", 'mine' );
    symlink "$outside/$_->[0]", $state->directory . "/$_->[1]"
        or die $!
        for [ file => 'journal.json' ], [ new => 'lock' ], [ q{} => 'spool' ];
    opened($state);
    like refusal( sub () { $state->lock } ),                         qr/Cannot open \S+lock/, 'the lock';
    like refusal( sub () { $state->save( {}, spool => 'piece' ) } ), qr/is a symbolic link/,  'the spool';
    $state->remove('spool');
    is_deeply [ map { read_file($_) } glob "$outside/*" ], ['mine'], 'their targets are untouched';
};

subtest 'one operation at a time' => sub {
    my $state = new_state();
    pipe my $is_locked, my $to_parent or die $!;
    pipe my $is_over,   my $to_child  or die $!;
    my $pid = fork // die "fork: $!";
    if ( !$pid ) {
        POSIX::_exit(1) if !close $to_child || attempt { $state->lock };
        syswrite $to_parent, 'x';
        sysread $is_over, my $nothing, 1;
        POSIX::_exit(0);
    }
    close $to_parent or die $!;
    is sysread( $is_locked, my $byte, 1 ), 1, 'one process takes the lock';
    {
        no warnings qw(redefine once);    ## no critic (ProhibitNoWarnings)
        local *MasterHA::State::wait_until = sub ( $, $condition ) { $condition->() };
        like refusal( sub () { $state->lock } ), qr/\Abusy: Another failover/, 'a second is refused';
    }
    kill KILL => $pid;
    waitpid $pid, 0;
    is refusal( sub () { $state->lock } ), 'no error', 'until the first is killed';
    is refusal( sub () { $state->lock } ), 'no error', 'the holder may ask again';
};

done_testing;
