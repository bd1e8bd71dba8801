package MasterHA::Command::Rejoin;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Cluster;
use MasterHA::Error                   qw(fail);
use MasterHA::Operation::ChooseMaster qw(find_server);
use MasterHA::Operation::Rejoin;
use MasterHA::Operation::Rejoin::DryRun;
use MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Operation::Rejoin::Prepare;

# masterha_rejoin

sub flags ($self) {
    return { $self->config_flags, 'host=s' => undef, 'port=i' => undef };
}

sub new_flags ($self) {
    return { dry_run => 0, rebuild => 0, 'interactive=i' => 1, 'donor_host=s' => undef, 'donor_port=i' => undef };
}

sub is_like_mha   ($self) { return 0 }
sub unknown_flags ($self) { return 'refuse' }
sub logs_to_file  ($self) { return $self->flag_given('log_output') && !$self->flag('dry_run') }

sub run ($self) {
    $self->usage_error('--host=HOST is required.')      if !defined $self->flag('host');
    $self->usage_error('--donor_host needs --rebuild.') if defined $self->flag('donor_host') && !$self->flag('rebuild');
    $self->usage_error('--donor_port needs --donor_host.')
        if defined $self->flag('donor_port') && !defined $self->flag('donor_host');
    my $config  = MasterHA::Operation::Rejoin::Prepare->with_removed( $self->config, $self->log );
    my $server  = find_server( $config, map { $self->flag($_) } qw(host port) );
    my $cluster = MasterHA::Cluster->new( config => $config, log => $self->log, subject => $server->id );
    my %parts   = ( cluster => $cluster, config => $server, guard => MasterHA::Operation::Rejoin::MasterGuard->new );
    $self->_stop_on_signal( $parts{guard} );

    if ( $self->flag('dry_run') ) {
        print $self->flag('rebuild')
            ? $self->_rebuild(%parts)->dry_run_text
            : MasterHA::Operation::Rejoin::DryRun->new(%parts)->text;
        return 0;
    }
    if    ( $self->flag('rebuild') )                 { $self->_rebuild(%parts)->run }
    elsif ( $cluster->is_rebuilding( $server->id ) ) { $self->_rebuild(%parts)->give_up }
    else                                             { MasterHA::Operation::Rejoin->new(%parts)->run }
    $cluster->announce(
        rejoin_completed => server => $server,
        text             => $server->label . ( $self->flag('rebuild') ? ' has been rebuilt.' : ' has rejoined.' ),
        $self->flag('rebuild') ? ( rebuilt => 1 ) : ()
    );
    return 0;
}

sub _rebuild ( $self, %parts ) {
    require MasterHA::Command::Prompt;
    require MasterHA::Operation::Rebuild;
    require MasterHA::Operation::Rejoin::ForRebuild;
    my ( $server, @donor ) = ( $parts{config}, map { $self->flag($_) } qw(donor_host donor_port) );
    my $confirm =
        sub ($plan) { MasterHA::Command::Prompt->confirm( "$plan\nReplace all data of " . $server->label . '?' ) };
    return MasterHA::Operation::Rebuild->new(
        target => MasterHA::Operation::Rebuild::Target->new(
            %parts, rejoiner => MasterHA::Operation::Rejoin::ForRebuild->new(%parts)
        ),
        donor   => defined $donor[0]          ? find_server( $parts{cluster}->config, @donor ) : undef,
        confirm => $self->flag('interactive') ? $confirm                                       : undef,
    );
}

sub _stop_on_signal ( $self, $guard ) {
    return $self->on_stop_signal(
        sub ($name) {
            $guard->signal($name);
            my $advice = $self->flag('rebuild') ? q{} : '. Run the same command again to go on';
            fail( "Got signal $name, so stopping$advice", kind => 'signal' );
        }
    );
}

1;
