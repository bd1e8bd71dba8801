package MasterHA::Operation::Rejoin::MissingRange;
use MasterHA::Class;
extends 'MasterHA::Recovery::Goal';

use File::Temp                   ();
use MasterHA::Decision::Coverage qw(gtids_in);
use MasterHA::Error              qw(attempt error_kind error_text fail);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Recovery::Binlogs;
use MasterHA::Recovery::KeptLogs;
use MasterHA::Recovery::Spool;
use MasterHA::Recovery::Tail;
use MasterHA::State;
use Types::Standard qw(HashRef Str);

# A range of one former master's binlog that the server lacks: that move's recovery, taken up again for it alone.

has target => ( is => 'ro', isa => 'MasterHA::Operation::Rejoin::ServerState', required => 1 );
has [qw(move from to)] => ( is => 'ro', isa => HashRef, required => 1 );

has spool_name => ( is => 'lazy', isa => Str, builder => sub ($self) { $self->move->{spool} // $self->move->{id} } );
has _scratch => ( is => 'lazy', isa => 'File::Temp::Dir', builder => sub ($) { File::Temp->newdir } );

around BUILDARGS => sub ( $original, $class, %arguments ) {
    return $class->$original( %arguments, map { $_ => $arguments{target}->$_ } qw(cluster guard) );
};

sub source ($self) { return $self->target->old_master_of( $self->move ) }

# Cuts what the spool does not have yet.
sub pieces ($self) {
    return @{ $self->_plan->{pieces} };
}

sub has_transactions ($self) {
    return !!$self->_plan->{last_commit};
}

sub _plan ($self) {
    my $plan;
    my $error = attempt { $plan = $self->tail->route_from( $self->from ) } or return $plan;
    die $error if error_kind($error) ne 'hole';
    fail( 'it lacks events of ' . $self->source->label . ', and ' . error_text($error), kind => 'hole' );
}

sub flavor    ($self) { return $self->target->flavor }
sub uses_gtid ($self) { return $self->target->uses_gtid }

sub goal_gtids ($self) {
    return gtids_in( $self->flavor, $self->pieces );
}

# Nothing is owed beyond the range.
sub check_at_end ( $self, $ ) { return gtid_set( $self->flavor ) }

sub is_goal_fixed  ($self) { return !!0 }
sub unplaced_gtids ($self) { return $self->move->{unplaced_gtids} }

# The failover, or an earlier rejoin, may have left a replay behind.
sub may_have_fed ( $self, $ ) { return 1 }
sub mark_fed     ( $self, $ ) { return }

# What others lack was saved or pinned when the move ended.
sub protect_relay_logs ( $self, $ ) { return }

sub _build_tail ($self) {
    my %spool = ( log => $self->log, name => $self->spool_name );
    my $spool = MasterHA::Recovery::Spool->new( %spool, state => $self->cluster->state );
    if ( $self->target->is_dry_run ) {
        my $elsewhere = MasterHA::State->new( workdir => $self->_scratch->dirname, app => $self->app );
        $spool = MasterHA::Recovery::Spool->new( %spool, state => $elsewhere, pieces => $spool->pieces );
    }
    return MasterHA::Recovery::Tail->new(
        spool       => $spool,
        log         => $self->log,
        allows_gaps => $self->uses_gtid && $self->flavor eq 'mysql' ? 1 : 0,
        top         => $self->to,
        end         => $self->to,
        sources     => [ $self->_pins, $self->_binlogs ],
    );
}

sub _pins ($self) {
    my $pins   = $self->move->{outcome}{pins}                 or return;
    my $holder = $self->cluster->server_config( $pins->{id} ) or return;
    return $self->_source( $holder, 'the relay logs kept on ' . $holder->label, $pins->{logs} );
}

sub _binlogs ($self) {
    my ( $old, $record ) = ( $self->source, $self->move->{record} // {} );
    my ($writer) = grep { $_ } map { $_->{source_server_id} } values %{ $self->move->{replicas} // {} };

    # A binlog server may have gone on to copy another master, so only a known writer makes it safe.
    my @copies =
        map { MasterHA::Recovery::Binlogs->for_binlog_server( $self->cluster->host($_), $old, $record ) }
        $writer ? $self->cluster->config->binlog_servers : ();
    my @all = ( $self->target->binlogs_of( $old, $record ), @copies );
    $_->writer_id($writer) for @all;
    return map { $self->_source( $_->config, $_->label, $_->logs, must_be_whole => 1 ) } @all;
}

sub _source ( $self, $config, $label, $logs, %more ) {
    return MasterHA::Recovery::KeptLogs->new(
        %more,
        host  => $self->cluster->host($config),
        label => $label,
        logs  => $logs,
        guard => $self->guard
    );
}

1;
