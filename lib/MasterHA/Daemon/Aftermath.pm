package MasterHA::Daemon::Aftermath;
use MasterHA::Class;

use MasterHA::Error qw(error_kind error_text);
use Types::Standard qw(ArrayRef CodeRef InstanceOf Maybe Str);

# What is left of a failover once its new master takes writes: slow replicas, and report_script. They run in processes
# of their own, so the manager monitors meanwhile, and looks in on them from time to time.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );

# Called when such a failover has ended.
has on_end => ( is => 'ro', isa => CodeRef, required => 1 );

has failover => ( is => 'rwp', isa => Maybe [ InstanceOf ['MasterHA::Operation::Failover'] ] );
has _reports => ( is => 'rw', isa => ArrayRef [ InstanceOf ['MasterHA::Hook::Process'] ], default => sub { [] } );

# The error of the last failover that was reported.
has _last_error => ( is => 'rw', isa => Maybe [Str] );

# The failover keeps its sessions, which hold its locks and serve its children. Surveys pass over the old master and
# over each replica until that has been repointed.
sub adopt ( $self, $failover ) {
    my ( $cluster, $promotion ) = ( $self->cluster, $failover->promotion );
    my %entry =
        ( operation => 'failover', move => $failover->journal->id, moved => {}, since => time, is_temporary => 1 );
    $cluster->retired->{ $failover->dead->id } =
        { %entry, keeps_vip => defined $failover->journal->get('commit')->{fence}{keeps_vip} ? 1 : 0 };
    $cluster->retired->{$_} = { %entry, was_replica => 1, left_with => $failover->dead->id }
        for $promotion->followers->ids_outside;
    $cluster->promoted( $promotion->config->id );
    $cluster->hand_over( $_->config ) for $failover->survivors->everyone;
    $self->log->info('The other replicas are finished while monitoring goes on. The report follows then.');
    return $self->_set_failover($failover);
}

# Does not wait.
sub advance ($self) {
    $self->_reports( [ grep { !$self->_has_ended($_) } @{ $self->_reports } ] );
    return if !$self->failover || $self->failover->promotion->followers->are_running;
    return $self->finish;
}

# A slow replica is given up only if the next failover could go on without it.
sub is_in_the_way ( $self, $markers ) {
    my $failover = $self->failover or return !!0;
    return !!( $markers->findings || !$failover->promotion->followers->has_successor );
}

# For the next failover.
sub make_way ($self) {
    my $failover = $self->failover or return;
    $failover->promotion->followers->give_up('the new master died before this replica had been moved to it');
    return $self->finish;
}

sub finish ($self) {
    return $self->_end( sub ($failover) { $failover->finish } );
}

sub abort ( $self, $error ) {
    $self->_reports( [] );
    return $self->_end( sub ($failover) { $failover->abort($error) } );
}

# Every retry that fails as the last one did would otherwise send the same mail. Returns false then.
sub report ( $self, $call, $error, $is_retry ) {
    return !!0 if $is_retry && defined $error && $error eq ( $self->_last_error // q{} );
    $self->_last_error($error);
    push @{ $self->_reports }, $self->cluster->hooks->start_report(%$call) // ();
    return !!1;
}

sub wait_for_reports ($self) {
    $_->wait for @{ $self->_reports };
    return $self->advance;
}

sub _end ( $self, $how ) {
    my $failover = $self->failover or return;
    my $error    = eval { $how->($failover); 1 } ? undef : $@;
    $self->_set_failover(undef);
    die $error                              if $error && error_kind($error) eq 'signal';
    $self->log->error( error_text($error) ) if $error;
    $self->cluster->promoted(undef);
    my $retired = $self->cluster->retired;
    delete @$retired{ grep { $retired->{$_}{is_temporary} } keys %$retired };
    return $self->on_end->();
}

sub _has_ended ( $self, $report ) {
    my $result = $report->result or return !!0;
    $self->log->error( 'report_script ' . $result->text ) if !$result->is_ok;
    return !!1;
}

1;
