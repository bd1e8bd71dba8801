package MasterHA::Decision::Election;
use MasterHA::Class;

use List::Util                  qw(any first min);
use MasterHA::Decision::Fitness qw(why_unfit);
use MasterHA::Decision::Holdings;
use MasterHA::Node::Position qw(compare_positions);
use Types::Standard          qw(ArrayRef Bool HashRef InstanceOf Maybe Str);

# Chooses the new master, and says why each other replica lost. Config order breaks ties.

use constant MAX_BYTES_BEHIND => 100_000_000;

has holdings => ( is => 'ro', isa => 'MasterHA::Decision::Holdings', required => 1 );

# The config of the master that is to be replaced, for its site.
has master => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Config::Server'] ] );

# The id of the server that the operator named.
has requested => ( is => 'ro', isa => Maybe [Str] );

# By id: why a replica that was tried cannot be brought up to date.
has excluded => ( is => 'ro', isa => HashRef [Str], default => sub { {} } );

# By id: the lock or the disk for which a replica would keep the promotion waiting.
has held_up => ( is => 'ro', isa => HashRef [Str], default => sub { {} } );

# The ids of the replicas that a restart has damaged. Only a comparison with the live master shows that.
has xa_damaged => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

# By id: how far a replica's applier is behind, where that spans a log rotation and could be measured.
has bytes_behind => ( is => 'ro', isa => HashRef, default => sub { {} } );

# With a live master every replica can catch up, so none is later or further behind than another.
has master_is_alive => ( is => 'ro', isa => Bool, default => 0 );

has winner => ( is => 'lazy' );

# For a check or a switchover. %more is as new takes it.
sub under_live_master ( $class, $topology, %more ) {
    my $master   = $topology->master;
    my $holdings = MasterHA::Decision::Holdings->new(
        replicas     => [ $topology->replicas ],
        uses_gtid    => $topology->uses_gtid,
        master_gtids => $master && $master->is_alive && $topology->uses_gtid ? $master->gtids->text : undef,
    );
    return $class->new( %more, holdings => $holdings, master => $master && $master->config, master_is_alive => 1 );
}

sub _build_winner ($self) {
    my @eligible = grep { !defined $self->objection($_) } $self->_replicas;
    return first { $_->id eq $self->requested } @eligible if defined $self->requested;
    my $best = min map { $self->_rank($_) } @eligible;
    return first { $self->_rank($_) == $best } @eligible;
}

# [replica, reason] for every replica but the winner.
sub losers ($self) {
    my $winner = $self->winner;
    return map { [ $_, $self->objection($_) // $self->_why_outranked($_) ] }
        grep { !$winner || $_->id ne $winner->id } $self->_replicas;
}

sub why_nobody ($self) {
    my @losers = $self->losers;
    if ( defined $self->requested ) {
        @losers = grep { $_->[0]->id eq $self->requested } @losers;
        return $self->requested . ' is not a live, direct replica of the master' if !@losers;
    }
    return join( '; ', map { $_->[0]->label . ": $_->[1]" } @losers ) || 'there is no live replica';
}

# Why a replica may not become master, or undef.
sub objection ( $self, $replica ) {
    my $channel = $replica->channel;
    return 'it has no_master=1'                                     if $replica->config->no_master;
    return 'it is in a downtime'                                    if $replica->config->downtime;
    return 'it keeps no binary log'                                 if !$replica->snapshot->has_binlog;
    return 'its SQL thread stopped with ' . $channel->applier_error if $channel->applier_error;
    return sprintf 'it is a delayed replica (%d s)', $channel->delay if $channel->delay;

    # Naming it is the way out when a whole site is lost.
    return $self->_other_site($replica) . ', and cross_site_failover=0 allows that only with --new_master_host'
        if $self->_other_site($replica)
        && !$self->master->cross_site_failover
        && $replica->id ne ( $self->requested // q{} );

    my $errant = $self->holdings->errant_gtids($replica);
    return 'it has errant transactions (' . $errant->text . ')' if !$errant->is_empty;

    my $older = first { $_->dialect->series < $replica->dialect->series } $self->_replicas;
    return sprintf 'its version %s is newer than the %s of %s', $replica->dialect->series_name,
        $older->dialect->series_name, $older->label
        if $older;

    my $unfit = why_unfit( $replica, grep { $_->id ne $replica->id } $self->_replicas );
    return $unfit if defined $unfit;

    my $behind = $self->_bytes_behind($replica) // 0;
    return "its SQL thread is $behind bytes behind, more than check_repl_delay allows" if $behind > MAX_BYTES_BEHIND;
    return $self->excluded->{ $replica->id };
}

# The replicas for which bytes_behind is needed.
sub behind_across_files ($self) {
    return grep { !defined $self->_bytes_behind($_) && $_->channel->executed } $self->_replicas;
}

# A reason to take a replica only when there is no other.
sub _doubt ( $self, $replica ) {
    return 'it has XA damage'           if any { $_ eq $replica->id } @{ $self->xa_damaged };
    return 'it has offline_mode=ON'     if $replica->snapshot->is_on('offline_mode');
    return 'its SQL thread was stopped' if !$replica->applier_was_running;
    return 'its SQL thread is in an earlier binlog file, by an unknown amount'
        if !defined $self->_bytes_behind($replica);
    return undef;
}

# Says so if the replica is not in the master's site. Servers without a site are in one together.
sub _other_site ( $self, $replica ) {
    my ( $own, $home ) = map { $_->site // q{} } $replica->config, $self->master // return undef;
    return undef if lc $own eq lc $home;
    return sprintf 'it is in %s and the master in %s', map { length ? "site $_" : 'no site' } $own, $home;
}

# Lower is better: latest candidates, candidates, the latest, the rest; then the same in other sites, among the doubted
# and among the held up.
sub _rank ( $self, $replica ) {
    my $counts_as_latest = $self->_is_latest($replica) || $self->_latest_switch_off('latest_priority');
    return ( $self->held_up->{ $replica->id } ? 16 : 0 ) +
        ( $self->_doubt($replica)             ? 8  : 0 ) +
        ( $self->_other_site($replica)        ? 4  : 0 ) +
        ( $replica->config->candidate_master  ? 0  : 2 ) +
        ( $counts_as_latest                   ? 0  : 1 );
}

sub _why_outranked ( $self, $replica ) {
    return 'another server was named as the new master' if defined $self->requested;
    my $winner = $self->winner;
    return $winner->label . ' ranks the same and comes first in the config'
        if $self->_rank($replica) == $self->_rank($winner);
    return 'it waits for ' . $self->held_up->{ $replica->id }
        if $self->held_up->{ $replica->id } && !$self->held_up->{ $winner->id };
    return $self->_doubt($replica)        if $self->_doubt($replica)           && !$self->_doubt($winner);
    return $self->_other_site($replica)   if $self->_other_site($replica)      && !$self->_other_site($winner);
    return 'it is not a candidate_master' if $winner->config->candidate_master && !$replica->config->candidate_master;
    return 'it has received less than ' . $winner->label;
}

sub _bytes_behind ( $self, $replica ) {
    return 0
        if $self->master_is_alive
        || !$replica->config->check_repl_delay
        || $self->_latest_switch_off('check_repl_delay');
    my ( $executed, $furthest ) = ( $replica->channel->executed, $self->holdings->furthest_read );
    return undef                               if !$executed || !$furthest;
    return 0                                   if compare_positions( $executed, $furthest ) >= 0;
    return $furthest->{pos} - $executed->{pos} if $executed->{file} eq $furthest->{file};
    return $self->bytes_behind->{ $replica->id } // ( $furthest->{pos} > MAX_BYTES_BEHIND ? $furthest->{pos} : undef );
}

# Existing configs rely on a latest replica's section setting these rules for all.
sub _latest_switch_off ( $self, $parameter ) {
    return any { !$_->config->$parameter && $self->_is_latest($_) } $self->_replicas;
}

sub _is_latest ( $self, $replica ) {
    return $self->master_is_alive || $self->holdings->is_latest($replica);
}

sub _replicas ($self) {
    return @{ $self->holdings->replicas };
}

1;
