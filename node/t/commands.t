use v5.26;
use warnings;

use File::Find qw(find);
use FindBin;
use lib "$FindBin::Bin/../lib";
use MasterHA::Node;
use Test::More;

# The node on its own, as a database host has it. What it does is tested in the manager's t/.
chdir "$FindBin::Bin/.." or die "Cannot enter the node's directory: $!";

my @modules;
find( { no_chdir => 1, wanted => sub { push @modules, $1 if m{\Alib/(.+\.pm)\z} } }, 'lib' );
ok eval { require $_ }, "$_ loads" or diag $@ for sort @modules;
is_deeply [ grep { m{\A(?:MasterHA/(?!Node)|Moo|Type|Log/)} } keys %INC ], [], 'with nothing that only a manager has';

for my $command ( map { s{.*/}{}r } glob 'bin/*' ) {
    is `"$^X" bin/$command --version`, "$command version $MasterHA::Node::VERSION.\n", "$command runs";
}

done_testing;
