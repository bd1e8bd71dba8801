package MasterHA::Operation::Failover::RescueTail;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use List::Util               qw(first);
use MasterHA::Error          qw(attempt error_text fail);
use MasterHA::Node::Position qw(compare_positions);
use MasterHA::Operation::Failover::Verdict;
use MasterHA::Recovery::Binlogs;
use POSIX           qw(strftime);
use Types::Standard qw(ArrayRef HashRef);

# Finds the end of the tail: the last whole transaction in any relay log, binlog server or the dead master's binlog.

has old_master => ( is => 'ro',   isa => 'MasterHA::Operation::Failover::OldMaster', required => 1 );
has options    => ( is => 'ro',   isa => HashRef, required => 1 );
has _copies    => ( is => 'lazy', isa => ArrayRef );
has _verdict => (
    is      => 'lazy',
    isa     => 'MasterHA::Operation::Failover::Verdict',
    handles => { loss => 'for_new_master' }
);

# What the candidate lacks from $likely_start on is cut from the relay logs while we read the binlog.
sub run ( $self, $hook_facts, $likely_start = undef ) {
    my ( $old_master, $tail ) = ( $self->old_master, $self->tail );
    my $may_read = !$self->options->{skip_save_master_binlog};
    $self->name_sources;
    $self->survivors->find_top;
    $tail->ask_for_route($likely_start) if $likely_start;
    if   ($may_read) { $old_master->rescue_binlog($tail) }
    else             { $old_master->binlog_facts->{binlog_problem} = '--skip_save_master_binlog was given' }

    # A master that is the only one to have some commits must not be switched off.
    $self->_try_other_sources if defined $old_master->config->shutdown_script && $self->_verdict->would_refuse;
    $old_master->run_shutdown_script( $tail, $hook_facts, $may_read );
    $self->_try_other_sources;
    return $self->_verdict->require_proof_for_absent;
}

sub _try_other_sources ($self) {
    $self->_read_copies if defined $self->old_master->binlog_facts->{binlog_problem};
    $self->survivors->account_for_unread_relay_logs;
    return $self->_verdict->refuse_known_loss;
}

# Without the dead master's server id, a repointed replica's new relay logs could pass for the old stream.
sub name_sources ($self) {
    my @holders = grep { $_->origin->{read} && ( $_->origin->{source_server_id} || $_->channel && $_->is_at_home ) }
        $self->survivors->everyone;
    my @latest    = sort             { compare_positions( $b->origin->{read}, $a->origin->{read} ) } @holders;
    my $master_id = first { $_ } map { $_->origin->{source_server_id} } @latest;
    $_->writer_id($master_id) for $self->old_master->binlogs, @{ $self->_copies };
    return $self->tail->sources(
        [ ( map { $_->relay_logs } @latest ), $self->old_master->binlogs, @{ $self->_copies } ] );
}

sub latest ($self) {
    my $holdings = $self->survivors->holdings;
    my $latest   = first { $holdings->is_latest($_) } @{ $holdings->replicas };
    return $latest && $latest->label;
}

# Under the name by which people know it. A link never follows or replaces what someone has planted there.
sub keep_master_tail ($self) {
    my ($piece) = grep { $_->{transactions} } $self->tail->rescued_pieces or return;
    my $dead    = $self->old_master->config;
    my $path = sprintf '%s/saved_master_binlog_from_%s_%d_%s.binlog', $self->cluster->state->workdir, $dead->hostname,
        $dead->port,
        strftime( '%Y%m%d%H%M%S', localtime $self->journal->get('started_at') );
    link $self->tail->spool->path_of($piece), $path or $!{EEXIST} or $self->log->warning("Cannot create $path: $!");
    return;
}

sub _read_copies ($self) {
    my @copies = @{ $self->_copies } or return;
    my @failures;
    for my $copy (@copies) {
        $copy->why_unreachable( $self->old_master->binlogs->why_unreachable )
            if $copy->config->ssh_ip eq $self->old_master->config->ssh_ip
            && $copy->config->ssh_port == $self->old_master->config->ssh_port;
        my $problem = $self->tail->extend_from($copy) // next;

        # One that merely lags behind the replicas has not failed.
        my $error = attempt { $copy->call( check_logs => { logs => $copy->logs } ) };
        $self->log->warning( ucfirst $copy->label . ": $problem" );
        push @failures, $copy->label . ': ' . error_text($error) if $error;
    }
    return if @failures < @copies || !$self->survivors->uses_gtid || $self->options->{ignore_binlog_server_error};
    fail(     'No binlog server could be read ('
            . join( '; ', @failures )
            . '). To go on without them, give --ignore_binlog_server_error' );
}

sub _build__verdict ($self) {
    return MasterHA::Operation::Failover::Verdict->new( map { $_ => $self->$_ } qw(survivors old_master options) );
}

sub _build__copies ($self) {
    my $cluster = $self->cluster;
    return [
        map {
            MasterHA::Recovery::Binlogs->for_binlog_server(
                $cluster->host($_),
                $self->old_master->config,
                $self->old_master->record
            )
        } $cluster->config->binlog_servers
    ];
}

1;
