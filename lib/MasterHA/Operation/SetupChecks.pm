package MasterHA::Operation::SetupChecks;
use MasterHA::Class;

use List::Util                  qw(any uniq);
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt error_text);
use MasterHA::Operation::Vip;
use MasterHA::Server::Accounts;
use Text::ParseWords qw(shellwords);
use Types::Standard  qw(InstanceOf);

# The checks that are made once, at the start: accounts, hooks and the virtual IP.

has cluster  => ( is => 'ro', isa => InstanceOf ['MasterHA::Operation::Cluster'], required => 1 );
has topology => ( is => 'ro', isa => InstanceOf ['MasterHA::Decision::Topology'], required => 1 );

sub findings ($self) {
    my $topology = $self->topology;
    my $master   = $topology->master or return;
    my @servers  = ( $master->is_alive ? $master : (), map { $_->snapshot } $topology->replicas );
    my @findings;
    my $error = attempt {
        push @findings, map { $self->_of_privileges($_) } @servers;
        push @findings, map { $self->_of_replication_account($_) } $topology->replicas;
        push @findings, $self->_of_exempt_accounts($master);
    };
    push @findings, finding( warning => 'accounts_unchecked', undef, error_text($error), 'Run the check again' )
        if $error;
    return @findings, $self->_of_status_hooks( $master->config ), $self->_of_missing_hooks,
        MasterHA::Operation::Vip->new( cluster => $self->cluster )->findings($topology);
}

sub _accounts ( $self, $server ) {
    return MasterHA::Server::Accounts->new( server => $self->cluster->server( $server->config ) );
}

# Only a warning: roles and proxies can grant what SHOW GRANTS does not show.
sub _of_privileges ( $self, $snapshot ) {
    my $missing = join ', ', $self->_accounts($snapshot)->missing_privileges or return;
    return finding(
        warning => 'missing_privileges',
        $snapshot, 'the account ' . $snapshot->config->user . " lacks $missing",
        'Grant that, or a failover will stop part way'
    );
}

sub _of_replication_account ( $self, $replica ) {
    return if $replica->config->no_master || !$replica->snapshot->has_binlog;
    my $config = $replica->config;
    my @users  = uniq $config->repl_user // $replica->channel->user,
        defined $config->repl_password ? () : map { $_->channel->user } $self->topology->replicas;
    return map {
        finding(
            error => 'no_replication_account',
            $replica, "no account '$_' has REPLICATION SLAVE there, so no replica could follow it",
            'Create that account, or set no_master=1'
        )
    } grep { !( $self->_accounts($replica)->can_replicate($_) // 1 ) } @users;
}

sub _of_exempt_accounts ( $self, $master ) {
    return
           if !$master->is_alive
        || !defined $master->config->fence_option_file
        || defined $master->variable('super_read_only');
    my @accounts = @{ $self->_accounts($master)->read_only_exempt // [] } or return;
    return finding(
        note => 'fence_exempt_accounts',
        $master, 'behind the fence, these accounts could still write: ' . join( ', ', @accounts ),
        'Let no application use them'
    );
}

sub _of_status_hooks ( $self, $master ) {
    my %call = ( master_ip_failover_script => 'ip_status', shutdown_script => 'shutdown_status' );
    my @findings;
    for my $parameter ( sort keys %call ) {
        my $method = $call{$parameter};
        my $result = $self->cluster->hooks->$method( master => $master );
        next if !$result || $result->is_ok;
        push @findings,
            finding(
            error => 'hook_failed',
            undef, "$parameter --command=status " . $result->text, 'Run it by hand to see why'
            );
    }
    return @findings;
}

# The other hooks cannot be tried without consequences, but they must at least be there.
sub _of_missing_hooks ($self) {
    return ( map { $self->_of_hook( hook_missing => $_ ) }
            qw(master_ip_failover_script secondary_check_script shutdown_script) ),
        map { $self->_of_hook( side_hook_missing => $_ ) } qw(master_ip_online_change_script report_script);
}

sub _of_hook ( $self, $code, $parameter ) {
    my @programs = uniq map { ( shellwords( $_->$parameter // q{} ) )[0] // () } $self->cluster->config->servers;
    my $missing  = join ' and ', grep { !_may_run($_) } @programs or return;
    return finding(
        warning => $code,
        undef, "$parameter: $missing is not an executable file", 'Correct the path, or make it executable'
    );
}

# Anything that only a shell can judge passes.
sub _may_run ($program) {
    return !!1 if $program =~ m{[^\w./+-]} || $program =~ /\A(?:cd|exec|exit|export|if|for|set|source|[.])\z/;
    return any { -f && -x } $program =~ m{/} ? $program : map { "$_/$program" } split /:/, $ENV{PATH} // q{};
}

1;
