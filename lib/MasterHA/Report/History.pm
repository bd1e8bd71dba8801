package MasterHA::Report::History;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Report::Fields qw(as_text numbers server_name texts);
use MasterHA::Report::Move   qw(describe_move);
use MasterHA::State::Journal;
use MasterHA::State::Refusals qw(load_refusals);
use MasterHA::State::Repairs  qw(load_repairs);
use Time::HiRes               ();

our @EXPORT_OK = qw(load_history history_stamp in_order);

# What has been done to a cluster, from the three places where that is recorded.

# { moves, repairs, rebuilds }, each newest first. Moves are failovers, refused ones too, and switchovers.
sub load_history ( $state, $limit ) {
    my @entries =
        map { $state->load( 'history', $_ ) // () } reverse MasterHA::State::Journal->latest_files( $state, $limit );
    my @moves = sort { $b->{id} cmp $a->{id} } load_refusals($state),
        grep { $_->{operation} =~ /\A(?:failover|switchover)\z/ } @entries;
    return {
        moves    => [ map { describe_move($_) } _newest( $limit, @moves ) ],
        rebuilds => [ map { _rebuild($_) } _newest( $limit, grep { $_->{operation} eq 'rebuild' } @entries ) ],
        repairs  => [
            map { +{ texts( $_, qw(label kind text error) ), numbers( $_, 'at' ) } }
                _newest( $limit, load_repairs($state) )
        ],
    };
}

# It changes whenever the history does. Closed journals never change, and the other files are replaced whole.
sub history_stamp ($state) {
    return join '/', $state->list('history'),
        map { ( Time::HiRes::stat( $state->path( $_->FILE ) ) )[ 1, 9 ] }
        qw(MasterHA::State::Refusals MasterHA::State::Repairs);
}

# All of it as one list of [ move, repair or rebuild; the entry ], newest first. Within a second, a repair follows its cause.
sub in_order ($history) {
    my @events = (
        ( map { [ repair  => $_, $_->{at} ] } @{ $history->{repairs} } ),
        ( map { [ rebuild => $_, $_->{started_at} ] } @{ $history->{rebuilds} } )
    );
    my @others = @events[ sort { $events[$b][2] <=> $events[$a][2] || $a <=> $b } keys @events ];
    my @all;
    for my $move ( @{ $history->{moves} } ) {
        push @all, shift @others while @others && $others[0][2] >= $move->{started_at};
        push @all, [ move => $move ];
    }
    return @all, @others;
}

sub _newest ( $limit, @entries ) {
    return @entries > $limit ? @entries[ 0 .. $limit - 1 ] : @entries;
}

sub _rebuild ($entry) {
    my $outcome = $entry->{outcome} // {};
    return {
        texts( $entry, qw(id method) ),
        numbers( $entry, qw(started_at ended_at bytes) ),
        (
            map { $_ => server_name( $entry->{$_} // {} ) // as_text( ( $entry->{$_} // {} )->{label} ) }
                qw(server donor)
        ),
        saved  => [ map { as_text($_) } @{ $entry->{saved} // [] } ],
        result => $outcome->{exit_code} ? 'failed' : 'completed',
        error  => as_text( $outcome->{error} ),
    };
}

1;
