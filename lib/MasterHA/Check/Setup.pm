package MasterHA::Check::Setup;
use MasterHA::Class;

use List::Util qw(any uniq);
use MasterHA::Check::Accounts;
use MasterHA::Config::CommandLine qw(last_command);
use MasterHA::Config::Witnesses   qw(witnesses_in witnesses_on);
use MasterHA::Decision::Finding   qw(finding);
use MasterHA::Node::Shell         qw(shell_line);
use MasterHA::Routing::Vip;
use Text::ParseWords qw(shellwords);

# The checks that are made once, at the start: accounts, hooks and the virtual IP.

has cluster  => ( is => 'ro', isa => 'MasterHA::Cluster',              required => 1 );
has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology',   required => 1 );
has hosts    => ( is => 'ro', isa => 'MasterHA::Decision::HostHealth', required => 1 );

sub findings ($self) {
    my $topology    = $self->topology;
    my @of_accounts = MasterHA::Check::Accounts->new( map { $_ => $self->$_ } qw(cluster topology hosts) )->findings;
    my $master      = $topology->master or return @of_accounts;
    return @of_accounts,
        $self->_of_status_hooks( $master->config ), $self->_of_missing_hooks, $self->_of_own_witness($master),
        MasterHA::Routing::Vip->new( cluster => $self->cluster )->findings($topology);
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
        map { $self->_of_hook( side_hook_missing => $_ ) }
        qw(master_ip_online_change_script report_script event_script);
}

sub _of_hook ( $self, $code, $parameter ) {
    my @commands = map      { ( $_, last_command($_) ) } map { $_->$parameter // () } $self->cluster->config->servers;
    my @programs = uniq map { ( shellwords($_) )[0] // () } @commands;
    my @missing  = grep     { !_may_run($_) } @programs or return;
    my $missing  = join ' and ', @missing;
    return finding(
        warning => $code,
        undef, "$parameter: $missing is not an executable file", 'Correct the path, or make it executable',
        commands => [ map { shell_line( qw(chmod +x), $_ ) } grep { m{/} && -f } @missing ],
        effect   => $code eq 'hook_missing' ? 'fails' : 'none'
    );
}

sub _of_own_witness ( $self, $master ) {
    my $config = $master->config;
    my @all    = witnesses_in( $config->secondary_check_script );
    my @own    = witnesses_on( [ map { $config->$_ } qw(hostname ip ssh_host ssh_ip) ], @all ) or return;
    my $cause  = "secondary_check_script names the master's own host, $own[0], as a witness";
    return finding(
        warning => 'own_witness',
        $master, $cause, 'It counts for nothing when that host is lost; name another'
    ) if @own < @all;
    return finding(
        warning => 'own_witness',
        $master,                              "$cause and no other, so losing that host would veto the failover",
        'Name a host that is not the master', effect => 'degrades'
    );
}

# Anything that only a shell can judge passes.
sub _may_run ($program) {
    return !!1
        if $program =~ m{[^\w./+-]}
        || $program =~ /\A(?:cd|command|eval|exec|exit|export|if|fi|for|done|esac|set|source|wait|[.])\z/;
    return any { -f && -x } $program =~ m{/} ? $program : map { "$_/$program" } split /:/, $ENV{PATH} // q{};
}

1;
